"""The fast layers against stock PyTorch, in output and gradient."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import spectral_norm

from pl_gans import layers
from tests.support import assert_identical


def same(kernel):
    return kernel.permute(0, 2, 3, 1)


def turned(kernel):
    return kernel.flip(2, 3).permute(1, 2, 3, 0)


def upsampling(inputs):
    stock = nn.Conv2d(inputs, 6, 3, padding=1, bias=False)
    return layers.SpectralUpsampling(inputs, 6), stock, turned, (2, inputs, 3, 5)


def convolution(*arguments, shape=(2, 5, 8, 12)):
    stock = nn.Conv2d(5, 6, *arguments, bias=False)
    return layers.SpectralConvolution(5, 6, *arguments), stock, same, shape


CASES = {
    "3x3": lambda: convolution(3, 1, 1),
    "strided": lambda: convolution(4, 2, 1),
    "as matrix product": lambda: convolution(4, shape=(2, 5, 4, 4)),
    "box on kernel": lambda: upsampling(5),
    "box on output": lambda: upsampling(layers.SpectralUpsampling.BOX_ON_OUTPUT_FROM),
    "projection": lambda: (
        layers.SpectralProjection(5, 6, (4, 6)),
        nn.ConvTranspose2d(5, 6, (4, 6), bias=False),
        same,
        (2, 5),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_spectral_layers_equal_stock_ones(case):
    fast, stock, rearrange, shape = CASES[case]()
    fast, stock = fast.double(), spectral_norm(stock.double())
    fast.weight.data.copy_(rearrange(stock.weight_orig))
    fast.singular_vector.copy_(stock.weight_u)
    for _ in range(3):
        inputs = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        fed = inputs[:, :, None, None] if inputs.ndim == 2 else inputs
        if rearrange is turned:
            fed = nn.Upsample(scale_factor=2)(fed)
        actual, expected = fast(inputs), stock(fed)
        torch.testing.assert_close(actual, expected)
        direction = torch.randn_like(expected)
        ours = torch.autograd.grad(actual, (inputs, fast.weight), direction)
        theirs = torch.autograd.grad(expected, (inputs, stock.weight_orig), direction)
        torch.testing.assert_close(ours, (theirs[0], rearrange(theirs[1])))


def test_a_penalty_reaches_the_spectral_weight_as_with_stock_layers():
    fast, stock, _, shape = convolution(3, 1, 1)
    stock = spectral_norm(stock)
    fast.weight.data.copy_(same(stock.weight_orig))
    fast.singular_vector.copy_(stock.weight_u)
    inputs = torch.randn(shape, requires_grad=True)
    for layer in (fast, stock):
        (slope,) = torch.autograd.grad(layer(inputs).tanh().sum(), inputs, create_graph=True)
        slope.square().mean().backward()
    torch.testing.assert_close(fast.weight.grad, same(stock.weight_orig.grad))


def test_converged_kernel_has_unit_norm_and_survives_pickling_and_copying():
    layer = layers.SpectralConvolution(5, 6, 3)
    layer(torch.randn(1, 5, 4, 4))
    layer.converge(200)
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        norm = torch.linalg.matrix_norm(twin.eval().kernel().flatten(1), 2)
        assert norm.item() == pytest.approx(1, abs=1e-3)


def test_gated_linear_unit_equals_glu_and_stays_channels_last():
    inputs = torch.randn(2, 6, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    direction = torch.randn(2, 3, 4, 5)
    actual, expected = layers.GatedLinearUnit()(inputs), nn.GLU(1)(inputs)
    (ours,), (theirs,) = (torch.autograd.grad(out, inputs, direction) for out in (actual, expected))
    torch.testing.assert_close((actual, ours), (expected, theirs))
    assert all(part.is_contiguous(memory_format=torch.channels_last) for part in (actual, ours))


def test_folding_removes_the_norms_and_keeps_the_output():
    network = nn.Sequential(
        layers.SpectralUpsampling(3, 4),
        layers.NoiseInjection((8, 12)),
        nn.BatchNorm2d(4),
        layers.GatedLinearUnit(),
        layers.SpectralConvolution(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        layers.SpectralConvolution(4, 3, 1),
    )
    for parameter in network.parameters():
        nn.init.normal_(parameter)
    inputs = torch.randn(5, 3, 4, 6)
    network(inputs)
    before, light = copy.deepcopy(network.state_dict()), layers.folded(network)
    outputs = []
    for version in (network.eval(), light):
        with layers.fixed_noise(version, layers.draw_noise(version, [np.random.default_rng(0)])):
            outputs.append(version(inputs))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert not list(light.buffers())
    assert_identical(network.state_dict(), before)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.preserve_format])
def test_instance_norm_equals_torchs_in_output_and_gradient(count, affine, layout):
    ours, theirs = layers.InstanceNorm(5, affine).eval(), nn.InstanceNorm2d(5, affine=affine)
    for part in theirs.parameters():
        nn.init.normal_(part)
    ours.load_state_dict(theirs.state_dict())
    features, pull = torch.randn(2, count, 4, 7, 5).permute(0, 1, 4, 2, 3)

    def run(layer, features, pull):
        output = layer(features.requires_grad_())
        return output, torch.autograd.grad(output, [features, *layer.parameters()], pull)

    result = run(ours, features, pull.clone(memory_format=layout))
    expected = run(theirs, features.detach().contiguous(), pull.contiguous())
    torch.testing.assert_close(result, expected, atol=1e-5, rtol=1e-4)
    assert result[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("gap", [0.9, 0.96, 0.99, 0])
def test_converging_finds_the_largest_of_close_singular_values_from_a_bad_start(gap):
    layer = layers.SpectralConvolution(96, 96, 1)
    left, right = torch.linalg.qr(torch.randn(2, 96, 96)).Q
    values = torch.cat([torch.ones(1), gap * torch.linspace(1, 0, 95)])
    layer.weight.data.copy_((left * values @ right).view_as(layer.weight))
    layer.singular_vector.copy_(nn.functional.normalize(left[:, 1] + 0.02 * left[:, 0], dim=0))
    layer.converge()
    norm = torch.linalg.matrix_norm(layer.eval().kernel().flatten(1), 2)
    assert norm.item() == pytest.approx(1, abs=1e-3)

"""The convolutions' detours against torch's own, in output and in first and second derivative."""

import pickle
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pl_gans.layers import convolution, kernel_gradient, prepare_convolutions


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def derivatives(function, features, kernel, bias, *geometry):
    inputs = [part for part in (features, kernel, bias) if part is not None]
    output = function(features, kernel, bias, *geometry)
    first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
    return output, first, torch.autograd.grad(first[0].square().sum(), inputs)


def draw(*shape):
    values = torch.randn(shape, dtype=torch.float64)
    layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
    return values.contiguous(memory_format=layout).requires_grad_()


@pytest.mark.parametrize("transposed", [False, True])
@given(st.integers(1, 2), pairs(4, 6), pairs(1, 4), pairs(1, 2), pairs(0, 1), st.booleans())
def test_products_equal_convolutions(transposed, count, size, extent, stride, padding, biased):
    name = "conv_transpose2d" if transposed else "conv2d"
    kernel = draw(*((3, 5) if transposed else (5, 3)), *extent)
    arguments = draw(count, 3, *size), kernel, draw(5) if biased else None, stride, padding
    expected = derivatives(getattr(F, name), *arguments)
    ours = convolution.convolve_transposed if transposed else convolution.convolve
    with mock.patch.object(convolution, "LARGE_KERNEL", 0), mock.patch.object(F, name, None):
        torch.testing.assert_close(derivatives(ours, *arguments), expected)


@pytest.mark.parametrize("transposed", [False, True])
@given(
    st.integers(1, 5),
    pairs(4, 9),
    pairs(1, 4),
    pairs(1, 3),
    pairs(0, 1),
    st.integers(1, 100),
    st.booleans(),
)
def test_kernel_gradients_by_chunks_equal_the_librarys(
    transposed, count, size, extent, stride, padding, chunk, biased
):
    kernel = draw(*((3, 5) if transposed else (5, 3)), *extent)
    arguments = draw(count, 3, *size), kernel, draw(5) if biased else None, stride, padding
    ours = partial(kernel_gradient.convolve, transposed=transposed)
    found = []
    with mock.patch.multiple(kernel_gradient, CHUNK_VALUES=0, CHUNK_WINDOWS=chunk):
        for function in (ours, F.conv_transpose2d if transposed else F.conv2d):
            inputs = [part for part in arguments[:3] if part is not None]
            plain = torch.autograd.grad(function(*arguments).relu_().square().sum(), inputs)
            found.append((plain, derivatives(function, *arguments)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_only_a_needed_float32_gradient_on_such_a_cpu_is_a_product(kind):
    prepare_convolutions(layer := kind(3, 5, 3))
    maps = torch.randn(2, 3, 16, 16, requires_grad=True)

    def products(wanted=layer.weight, slow=True, work=0, bf16=False):
        with (
            mock.patch.multiple(kernel_gradient, SLOW_LIBRARY=slow, LEAST_WORK=work),
            mock.patch.object(kernel_gradient, "windows", wraps=kernel_gradient.windows) as calls,
            torch.autocast("cpu", enabled=bf16),
        ):
            torch.autograd.grad(layer(maps).sum(), wanted)
        return calls.call_count

    assert products() == 1
    assert (
        products(maps) == products(slow=False) == products(work=2**20) == products(bf16=True) == 0
    )


@given(
    st.integers(1, 4),
    pairs(9, 14),
    st.integers(1, 5),
    st.integers(5, 9),
    pairs(0, 4),
    st.booleans(),
)
def test_columns_equal_a_wide_kernel(outputs, size, height, width, padding, biased):
    kernel, bias = draw(outputs, 3, height, width), draw(outputs) if biased else None
    arguments = draw(2, 3, *size), kernel, bias, (1, 1), padding
    expected = derivatives(F.conv2d, *arguments)
    with mock.patch.object(F, "conv2d", wraps=F.conv2d) as library:
        torch.testing.assert_close(derivatives(convolution.convolve, *arguments), expected)
    assert library.call_args.args[1].shape == (outputs * width, 3, height, 1)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(128, 128, 4, 2, 1),
        nn.Conv2d(128, 3, 7, padding=3, padding_mode="reflect"),
        nn.Conv2d(128, 3, 5, padding="same"),
        nn.Conv2d(128, 4, 5, groups=2),
        nn.Conv2d(128, 256, 3, dilation=2),
        nn.ConvTranspose2d(128, 128, 4, 2, 1),
        nn.ConvTranspose2d(128, 256, 3, 2, 1, 1),
    ],
    ids=repr,
)
def test_a_prepared_layer_computes_what_it_did(layer, bf16):
    prepared, maps = pickle.loads(pickle.dumps(layer)), torch.randn(2, 128, 6, 8)
    prepare_convolutions(prepared)
    with torch.autocast("cpu", enabled=bf16):
        results = pickle.loads(pickle.dumps(prepared))(maps), layer(maps)
    torch.testing.assert_close(*results, atol=0.05 if bf16 else 1e-4, rtol=0)
    assert prepared.state_dict().keys() == layer.state_dict().keys()

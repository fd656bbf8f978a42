"""The forms that layers take off the CPU compute what those on it do."""

import copy

import pytest
import torch
import torch.nn.functional as F

from pl_gans.layers import SharedNorms, SpectralLayer
from pl_gans.layers.pooling import pool_to
from tests.support import fastgan, folder, trainer


def spectral_layers(network):
    return [layer for layer in network.modules() if isinstance(layer, SpectralLayer)]


def test_one_pass_gives_the_same_outputs_vectors_and_gradients():
    alone = fastgan().generator.double()
    shared, latents = copy.deepcopy(alone), torch.randn(3, 8).double()
    SharedNorms([shared]).share(iterate=True)
    results = []
    for network in (alone, shared):
        torch.manual_seed(0)
        results.append(torch.cat([part.flatten() for part in network(latents, with_small=True)]))
        results[-1].square().sum().backward()
    torch.testing.assert_close(*results)
    torch.testing.assert_close(shared.state_dict(), alone.state_dict())
    torch.testing.assert_close(
        *([part.grad for part in network.parameters()] for network in (shared, alone))
    )


@pytest.mark.parametrize("penalty", [None, "r1"])
def test_training_with_shared_norms_keeps_them_as_near_to_one(photos, monkeypatch, penalty):
    def errors(shares):
        monkeypatch.setattr("pl_gans.core.updater.shares_norms", lambda _: shares)
        trainer(30).fit(model := fastgan(width=4, penalty=penalty), folder(photos))
        layers = spectral_layers(model.discriminator) + spectral_layers(model.generator)
        assert not any(layer.shared_kernel is not None for layer in layers)
        estimates = torch.stack(
            [(layer.singular_vector @ layer.by_output()).norm() for layer in layers]
        )
        true = torch.stack([torch.linalg.matrix_norm(layer.by_output(), 2) for layer in layers])
        return (true / estimates - 1).mean().item()

    assert errors(True) < errors(False) + 0.005 < 0.02


@pytest.mark.parametrize("size", [(4, 4), (8, 16), (4, 6), (10, 7)])
def test_pooling_off_the_cpu_is_adaptive_pooling(size):
    class Elsewhere(torch.Tensor):
        device = torch.device("meta")

    maps = torch.randn(2, 3, *size)
    result = pool_to(maps.as_subclass(Elsewhere), 4).as_subclass(torch.Tensor)
    torch.testing.assert_close(result, F.adaptive_avg_pool2d(maps, 4))

"""A textbook loop for any family: its own step on stock layers, with a stock Adam and no EMA.

The layers are `torch.nn`'s in the default memory format, and spectral norm is torch's.
"""

from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from torch.nn.utils import spectral_norm

from benchmarks import (
    plain_fastgan,
    plain_fonts,
    plain_hifigan,
    plain_real_esrgan,
    plain_stylegan2,
    plain_translators,
)
from benchmarks.cases import SMALL_BATCHES
from pl_gans import layers
from pl_gans.core.batches import as_batch, batch_length
from pl_gans.core.lightning_compat import count_iteration
from pl_gans.layers.blocks import BatchNorm
from pl_gans.layers.convolution import Convolution, TransposedConvolution
from pl_gans.models.hifigan.layers import SpectralGroupedConvolution

# These families have a loop of their own, which shares no code with pl_gans.
LOOPS = {
    "fastgan": plain_fastgan.fastgan,
    "stylegan2": plain_stylegan2.stylegan2,
    "stylegan2, 64 px": partial(plain_stylegan2.stylegan2, side=64, width=16, batch_size=8),
    "hifigan": plain_hifigan.hifigan,
    **plain_translators.LOOPS,
    **plain_fonts.LOOPS,
    **plain_real_esrgan.LOOPS,
}
LOOPS |= {
    f"{name}, batch {size}": partial(LOOPS[name], batch_size=size)
    for name, size in SMALL_BATCHES.items()
    if name in LOOPS
}


class _Normalised(nn.Module):
    """A stock convolution in place of a spectral layer, with the methods that families call."""

    def __init__(self, ours):
        super().__init__()
        first, *size, last = ours.weight.shape
        options, self.before = {"bias": ours.bias is not None}, nn.Identity()
        if isinstance(ours, layers.SpectralUpsampling):
            self.before = nn.Upsample(scale_factor=2)
            layer = nn.Conv2d(first, last, 3, padding=1, **options)
        elif isinstance(ours, layers.SpectralProjection):
            self.before = nn.Unflatten(1, (-1, 1, 1))
            layer = nn.ConvTranspose2d(first, last, size, **options)
        elif isinstance(ours, SpectralGroupedConvolution):
            inputs, length = last * ours.groups, size[1]
            layer = nn.Conv1d(inputs, first, length, ours.stride, length // 2, groups=ours.groups)
        else:
            layer = nn.Conv2d(last, first, size, ours.stride, ours.padding, **options)
        self.layer = layer if ours.singular_vector is None else spectral_norm(layer)

    def forward(self, features):
        return self.layer(self.before(features))

    def kernel(self):
        for hook in self.layer._forward_pre_hooks.values():
            hook(self.layer, ())
        return self.layer.weight


def _stock(layer):
    if isinstance(layer, layers.SpectralLayer):
        return _Normalised(layer)
    if isinstance(layer, layers.InstanceNorm):
        return nn.InstanceNorm2d(layer.channels, affine=layer.weight is not None)
    plain = {layers.GatedLinearUnit: nn.GLU(1), layers.HalvingPool: nn.AvgPool2d(2)}
    if type(layer) in (Convolution, TransposedConvolution, BatchNorm):
        layer.__class__ = type(layer).__base__
    return plain.get(type(layer), layer)


def make_plain(model):
    """Turn a module into its textbook loop, in place. It still runs in a Trainer."""
    optimizers, setup = {}, model.setup

    def with_stock_layers(stage):
        setup(stage)
        model.optimizer_set.emas.clear()
        for network in (*model.optimizer_set.networks, *model.pretrained.values()):
            for name, layer in list(network.named_modules())[1:]:
                trains = all(part.requires_grad for part in layer.parameters())
                if (other := _stock(layer)) is not layer:
                    network.set_submodule(name, other.requires_grad_(trains))
            network.to(memory_format=torch.contiguous_format)

    @contextmanager
    def updating(*names):
        def minimize(retain_graph=False, /, **terms):
            if terms:
                first, *others = terms.values()
                with torch.autocast(model.device.type, enabled=False):
                    sum(others, first).backward(retain_graph=retain_graph)

        updaters = model.optimizer_set.named(names)
        with model.optimizer_set.freezing_all_but(updaters):
            yield minimize
        for updater in updaters:
            recipe = updater.recipe
            if updater.name not in optimizers:  # `foreach` is torch's default on a GPU alone.
                settings = recipe.arguments | {"foreach": model.device.type != "cpu"}
                optimizers[updater.name] = recipe.optimizer(updater.parameters, **settings)
            if recipe.clip_norm:
                nn.utils.clip_grad_norm_(updater.parameters, recipe.clip_norm, foreach=True)
            optimizers[updater.name].step()
            optimizers[updater.name].zero_grad()

    def training_step(batch, *_):
        batch = model.prepare_batch(as_batch(batch, model.batch_keys))
        model.batch_size = batch_length(batch)
        model.train_batch(batch)
        count_iteration(model.trainer)

    model.setup, model.updating, model.training_step = with_stock_layers, updating, training_step
    model.track, model.track_logits = lambda *_: None, lambda real, fake: (0, 0)
    return model

"""Speed baseline: StyleGAN2 as a textbook loop, with a kernel for each image. Do not tune it.

The networks have the key names of rosinality's files, so the tests of importing use them too.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.plain_translators import descend
from pl_gans.transforms import AdaptiveAugment

CYCLE = 16


def activate(features, bias):
    return F.leaky_relu(features + bias.view(-1, *[1] * (features.ndim - 2)), 0.2) * math.sqrt(2)


class Filter(nn.Module):
    def __init__(self, padding, gain=1, doubling=False):
        super().__init__()
        taps = torch.tensor([1.0, 3, 3, 1])
        self.register_buffer("kernel", gain * taps.outer(taps) / 64)
        self.padding, self.doubling = padding, doubling

    def forward(self, maps):
        count, channels, height, width = maps.shape
        planes = maps.reshape(-1, 1, height, width)
        if self.doubling:
            planes = F.pad(planes.view(-1, height, 1, width, 1), (0, 1, 0, 0, 0, 1))
            planes = planes.view(-1, 1, 2 * height, 2 * width)
        planes = F.conv2d(F.pad(planes, self.padding * 2), self.kernel[None, None])
        return planes.view(count, channels, *planes.shape[2:])


class Linear(nn.Module):
    def __init__(self, inputs, outputs, activated=False, rate=1, bias=0):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.zeros(outputs) + bias)
        self.activated, self.rate = activated, rate

    def forward(self, rows):
        rows = F.linear(rows, self.weight * self.rate / math.sqrt(self.weight.shape[1]))
        bias = self.bias * self.rate
        return activate(rows, bias) if self.activated else rows + bias


class Activation(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, features):
        return activate(features, self.bias)


class Modulated(nn.Module):
    def __init__(self, inputs, outputs, side, latent_size, doubling=False):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, outputs, inputs, side, side))
        self.modulation = Linear(latent_size, inputs, bias=1)
        self.blur = Filter((1, 1), gain=4) if doubling else None

    def forward(self, features, styles):
        (count, inputs, *size), side = features.shape, self.weight.shape[3]
        scale = self.modulation(styles).view(count, 1, inputs, 1, 1)
        kernels = self.weight / math.sqrt(inputs * side**2) * scale
        if side > 1:
            kernels = kernels * (kernels.square().sum((2, 3, 4), keepdim=True) + 1e-8).rsqrt()
        features = features.reshape(1, -1, *size)
        if self.blur:
            kernels = kernels.transpose(1, 2).flatten(0, 1)
            features = F.conv_transpose2d(features, kernels, stride=2, groups=count)
            return self.blur(features.view(count, -1, *features.shape[2:]))
        features = F.conv2d(features, kernels.flatten(0, 1), padding=side // 2, groups=count)
        return features.view(count, -1, *size)


class Styled(nn.Module):
    def __init__(self, inputs, outputs, latent_size, doubling=False):
        super().__init__()
        self.conv = Modulated(inputs, outputs, 3, latent_size, doubling)
        self.noise = nn.ParameterDict({"weight": torch.zeros(1)})
        self.activate = Activation(outputs)

    def forward(self, features, styles, noise):
        features = self.conv(features, styles)
        noise = torch.randn_like(features[:, :1]) if noise is None else noise
        return self.activate(features + self.noise["weight"] * noise)


class ToRGB(nn.Module):
    def __init__(self, inputs, latent_size, doubling=True):
        super().__init__()
        self.conv = Modulated(inputs, 3, 1, latent_size)
        self.bias = nn.Parameter(torch.zeros(1, 3, 1, 1))
        self.upsample = Filter((2, 1), gain=4, doubling=True) if doubling else None

    def forward(self, features, styles, images=None):
        added = self.conv(features, styles) + self.bias
        return added if images is None else added + self.upsample(images)


class Normalize(nn.Module):
    def forward(self, rows):
        return rows * (rows.square().mean(1, keepdim=True) + 1e-8).rsqrt()


class Generator(nn.Module):
    """`widths` are the channels of the maps from 4 px up."""

    def __init__(self, widths, latent_size=512, layers=2):
        super().__init__()
        mapping = (Linear(latent_size, latent_size, True, 0.01) for _ in range(layers))
        self.style = nn.Sequential(Normalize(), *mapping)
        self.input = nn.ParameterDict({"input": torch.randn(1, widths[0], 4, 4)})
        self.conv1 = Styled(widths[0], widths[0], latent_size)
        self.to_rgb1 = ToRGB(widths[0], latent_size, doubling=False)
        self.convs, self.to_rgbs, self.noises = nn.ModuleList(), nn.ModuleList(), nn.Module()
        for inputs, outputs in zip(widths, widths[1:]):  # noqa: RUF007
            self.convs.append(Styled(inputs, outputs, latent_size, doubling=True))
            self.convs.append(Styled(outputs, outputs, latent_size))
            self.to_rgbs.append(ToRGB(outputs, latent_size))
        self.slots = 2 * len(widths)
        for slot in range(self.slots - 1):
            side = 4 << (slot + 1) // 2
            self.noises.register_buffer(f"noise_{slot}", torch.randn(1, 1, side, side))

    def styles(self, latents, mixing=0):
        styles = self.style(latents)[:, None].repeat(1, self.slots, 1)
        if mixing and torch.rand(()) < mixing:
            cut = int(torch.randint(1, self.slots, ()))
            styles[:, cut:] = self.style(torch.randn_like(latents))[:, None]
        return styles

    def forward(self, styles, stored_noise=False):
        noises = [part if stored_noise else None for part in self.noises.buffers()]
        features = self.input["input"].repeat(len(styles), 1, 1, 1)
        features = self.conv1(features, styles[:, 0], noises[0])
        images = self.to_rgb1(features, styles[:, 1])
        for slot, layer in enumerate(self.convs, 1):
            features = layer(features, styles[:, slot], noises[slot])
            if slot % 2 == 0:
                images = self.to_rgbs[slot // 2 - 1](features, styles[:, slot + 1], images)
        return images


class Convolution(nn.Module):
    def __init__(self, inputs, outputs, side, stride=1):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, side, side))
        self.stride, self.padding = stride, side // 2 if stride == 1 else 0

    def forward(self, features):
        kernel = self.weight / math.sqrt(self.weight[0].numel())
        return F.conv2d(features, kernel, None, self.stride, self.padding)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1 = nn.Sequential(Convolution(inputs, inputs, 3), Activation(inputs))
        halve = Convolution(inputs, outputs, 3, 2)
        self.conv2 = nn.Sequential(Filter((2, 2)), halve, Activation(outputs))
        self.skip = nn.Sequential(Filter((1, 1)), Convolution(inputs, outputs, 1, 2))

    def forward(self, features):
        return (self.conv2(self.conv1(features)) + self.skip(features)) / math.sqrt(2)


class Discriminator(nn.Module):
    def __init__(self, widths):
        super().__init__()
        first = nn.Sequential(Convolution(3, widths[-1], 1), Activation(widths[-1]))
        self.convs, last = (
            nn.Sequential(first, *map(Block, widths[::-1], widths[-2::-1])),
            widths[0],
        )
        self.final_conv = nn.Sequential(Convolution(last + 1, last, 3), Activation(last))
        self.final_linear = nn.Sequential(Linear(16 * last, last, True), Linear(last, 1))

    def forward(self, images):
        features, group = self.convs(images), min(4, len(images))
        variance = features.view(group, -1, *features.shape[1:]).var(0, unbiased=False)
        deviation = (variance + 1e-8).sqrt().mean((1, 2, 3), keepdim=True).repeat(group, 1, 4, 4)
        return self.final_linear(self.final_conv(torch.cat([features, deviation], 1)).flatten(1))


def stylegan2(device, precision, side=256, width=64, batch_size=16):
    """Yields after every step. Its augmentation is pl_gans's, since that is not being compared."""
    widths = [min(256 * width >> level, 512) for level in range(2, side.bit_length())]
    generator, judge = Generator(widths).to(device), Discriminator(widths).to(device)
    average, augment = copy.deepcopy(generator), AdaptiveAugment().to(device)
    generator_adam, judge_adam = (
        torch.optim.Adam(network.parameters(), 0.0025 * share, (0.0, 0.99**share))
        for network, share in ((generator, 4 / 5), (judge, 16 / 17))
    )
    real = torch.rand(batch_size, 3, side, side, device=device) * 2 - 1
    step, mean_length = 0, 0

    def styles(count):
        return generator.styles(torch.randn(count, 512, device=device), 0.9)

    while step := step + 1:
        judge.requires_grad_(False)
        with precision:
            loss = F.softplus(-judge(augment(generator(styles(batch_size))))).mean()
        descend(generator_adam, loss)
        if step % 4 == 0:
            images = generator(chosen := styles(batch_size // 2))
            total = (images * torch.randn_like(images) / side).sum()
            (jacobian,) = torch.autograd.grad(total, chosen, create_graph=True)
            lengths = jacobian.square().sum(2).mean(1).sqrt()
            mean_length += 0.01 * (lengths.mean().item() - mean_length)
            descend(generator_adam, 4 * 2 * (lengths - mean_length).square().mean())
        judge.requires_grad_(True)
        with precision:
            with torch.no_grad():
                fake = augment(generator(styles(batch_size)))
            loss = F.softplus(judge(fake)).mean() + F.softplus(-judge(augment(real))).mean()
        descend(judge_adam, loss)
        if step % CYCLE == 0:
            inputs = real.clone().requires_grad_()
            (slope,) = torch.autograd.grad(judge(augment(inputs)).sum(), inputs, create_graph=True)
            gamma = 0.0002 * side**2 / batch_size
            descend(judge_adam, CYCLE * gamma / 2 * slope.square().sum((1, 2, 3)).mean())
        for kept, live in zip(average.parameters(), generator.parameters()):
            kept.data.lerp_(live.data, 1 - 0.9978)
        yield

"""FastGAN's generator from stock layers, under the key names of the authors' checkpoints."""

import torch
from torch import nn
from torch.nn.utils import spectral_norm


def conv(*arguments):
    return spectral_norm(nn.Conv2d(*arguments, bias=False))


class Noise(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, features):
        return features + self.weight * torch.randn(len(features), 1, *features.shape[2:])


class Holder(nn.Module):
    def __init__(self, name, *layers):
        super().__init__()
        self.add_module(name, nn.Sequential(*layers))

    def forward(self, features):
        return next(self.children())(features)


def up(a, b):
    return nn.Sequential(
        nn.Upsample(scale_factor=2), conv(a, 2 * b, 3, 1, 1), nn.BatchNorm2d(2 * b), nn.GLU(1)
    )


def up_twice(a, b):
    def stage(inputs):
        return conv(inputs, 2 * b, 3, 1, 1), Noise(), nn.BatchNorm2d(2 * b), nn.GLU(1)

    return nn.Sequential(nn.Upsample(scale_factor=2), *stage(a), *stage(b))


def excitation(a, b):
    return Holder(
        "main", nn.AdaptiveAvgPool2d(4), conv(a, b, 4), nn.SiLU(), conv(b, b, 1), nn.Sigmoid()
    )


class PlainGenerator(nn.Module):
    def __init__(self, size, width, latent_size=16):
        super().__init__()
        self.size = size
        factors = 16, 8, 4, 2, 2, 1, 0.5, 0.25, 0.125
        c = {4 << level: int(width * factor) for level, factor in enumerate(factors)}
        projection = spectral_norm(nn.ConvTranspose2d(latent_size, 2 * c[4], 4, bias=False))
        self.init = Holder("init", projection, nn.BatchNorm2d(2 * c[4]), nn.GLU(1))
        for side, block in zip((8, 16, 32, 64, 128, 256), (up_twice, up) * 3):
            self.add_module(f"feat_{side}", block(c[side // 2], c[side]))
        for side in (64, 128, 256):
            self.add_module(f"se_{side}", excitation(c[side // 16], c[side]))
        self.to_128, self.to_big = conv(c[128], 3, 1), conv(c[size], 3, 3, 1, 1)
        if size >= 512:
            self.feat_512, self.se_512 = up_twice(c[256], c[512]), excitation(c[32], c[512])
        if size == 1024:
            self.feat_1024 = up(c[512], c[1024])

    def forward(self, latents):
        maps = {4: self.init(latents[:, :, None, None])}
        while (side := 2 * max(maps)) <= self.size:
            maps[side] = getattr(self, f"feat_{side}")(maps[side // 2])
            if hasattr(self, f"se_{side}"):
                maps[side] = maps[side] * getattr(self, f"se_{side}")(maps[side // 16])
        outputs = self.to_big(maps[self.size]), self.to_128(maps[128])
        return tuple(map(torch.tanh, outputs)) if self.size == 1024 else outputs

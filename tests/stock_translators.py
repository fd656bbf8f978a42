"""Generators from stock layers, under the key names of the pix2pix and CycleGAN authors' files."""

import torch
from torch import nn


class Nest(nn.Module):
    def __init__(self, *layers, skip=True):
        super().__init__()
        self.model, self.skip = nn.Sequential(*layers), skip

    def forward(self, features):
        return torch.cat([features, self.model(features)], 1) if self.skip else self.model(features)


def unet(inputs, outputs, width, levels, norm=nn.BatchNorm2d, bias=False):
    def down(a, b):
        return nn.Conv2d(a, b, 4, 2, 1, bias=bias)

    def up(a, b):
        return nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1, bias=bias), norm(b)

    top = 8 * width
    block = Nest(nn.LeakyReLU(0.2), down(top, top), *up(top, top))
    for level in range(levels - 1, 1, -1):
        a, b = min(top, width * 2 ** (level - 2)), min(top, width * 2 ** (level - 1))
        dropout = [nn.Dropout(0.5)] * (level > 4)
        block = Nest(nn.LeakyReLU(0.2), down(a, b), norm(b), block, *up(2 * b, a), *dropout)
    last = nn.ConvTranspose2d(2 * width, outputs, 4, 2, 1)
    whole = nn.Sequential()
    whole.add_module(
        "model", Nest(down(inputs, width), block, nn.ReLU(), last, nn.Tanh(), skip=False)
    )
    return whole


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        first, second = (
            [nn.ReflectionPad2d(1), nn.Conv2d(width, width, 3), nn.InstanceNorm2d(width)]
            for _ in "12"
        )
        self.conv_block = nn.Sequential(*first, nn.ReLU(), *[nn.Dropout()] * dropout, *second)

    def forward(self, features):
        return features + self.conv_block(features)


def resnet(width, blocks, dropout=False):
    def stage(layer):
        return layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU()

    return Nest(
        nn.ReflectionPad2d(3),
        *stage(nn.Conv2d(3, width, 7)),
        *stage(nn.Conv2d(width, 2 * width, 3, 2, 1)),
        *stage(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
        *(Block(4 * width, dropout) for _ in range(blocks)),
        *stage(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, 1)),
        *stage(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1)),
        nn.ReflectionPad2d(3),
        nn.Conv2d(width, 3, 7),
        nn.Tanh(),
        skip=False,
    )

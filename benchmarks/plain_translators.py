"""Speed baselines: pix2pix, CycleGAN and SRGAN as textbook PyTorch loops. Do not tune them.

Each loop yields after every step. The first two generators have the key names of their authors'
files, so the tests of importing use them too.
"""

import random
from itertools import chain, pairwise

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import vgg19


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


def patch_discriminator(channels, norm, bias):
    layers = [nn.Conv2d(channels, 64, 4, 2, 1), nn.LeakyReLU(0.2, True)]
    for width, stride in ((64, 2), (128, 2), (256, 1)):
        convolution = nn.Conv2d(width, 2 * width, 4, stride, 1, bias=bias)
        layers += [convolution, norm(2 * width), nn.LeakyReLU(0.2, True)]
    return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, 1, 1))


class Skip(nn.Sequential):
    def forward(self, features):
        return features + super().forward(features)


def srresnet():
    def normed():
        return nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64)

    def enlarge():
        return nn.Conv2d(64, 256, 3, padding=1), nn.PixelShuffle(2), nn.PReLU()

    body = Skip(*(Skip(*normed(), nn.PReLU(), *normed()) for _ in range(16)), *normed())
    first, last = nn.Conv2d(3, 64, 9, padding=4), nn.Conv2d(64, 3, 9, padding=4)
    return nn.Sequential(first, nn.PReLU(), body, *enlarge(), *enlarge(), last)


def srgan_discriminator():
    layers = [nn.Conv2d(3, 64, 3, 1, 1), nn.LeakyReLU(0.2, True)]
    widths = [64, 64, 128, 128, 256, 256, 512, 512]
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, 2 if inputs == outputs else 1, 1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, True)]
    head = nn.Flatten(), nn.Linear(512 * 36, 1024), nn.LeakyReLU(0.2, True), nn.Linear(1024, 1)
    return nn.Sequential(*layers, *head)


def cross_entropy(logits, target):
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target))


def squared(scores, target):
    return F.mse_loss(scores, torch.full_like(scores, target))


def adam(*networks):
    return torch.optim.Adam(chain(*(part.parameters() for part in networks)), 2e-4, (0.5, 0.999))


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def pix2pix(device, precision):
    generator = unet(3, 3, 64, 8).to(device)
    judge = patch_discriminator(6, nn.BatchNorm2d, False).to(device)
    generator_adam, judge_adam = adam(generator), adam(judge)
    source, target = torch.rand(2, 1, 3, 256, 256, device=device) * 2 - 1
    while True:
        judge.requires_grad_(True)
        with precision:
            fake = generator(source)
            fake_loss = cross_entropy(judge(torch.cat([source, fake.detach()], 1)), 0)
            real_loss = cross_entropy(judge(torch.cat([source, target], 1)), 1)
        descend(judge_adam, (fake_loss + real_loss) / 2)
        judge.requires_grad_(False)
        with precision:
            loss = cross_entropy(judge(torch.cat([source, fake], 1)), 1)
            loss = loss + 100 * F.l1_loss(fake, target)
        descend(generator_adam, loss)
        yield


def cyclegan(device, precision):
    to_a, to_b = (resnet(64, 9).to(device) for _ in "ab")
    judges = nn.ModuleList(patch_discriminator(3, nn.InstanceNorm2d, True) for _ in "ab").to(device)
    generator_adam, judge_adam = adam(to_a, to_b), adam(judges)
    a, b = torch.rand(2, 1, 3, 256, 256, device=device) * 2 - 1
    histories = [], []
    while True:
        judges.requires_grad_(False)
        with precision:
            fake_a, fake_b = to_a(b), to_b(a)
            fooling = squared(judges[0](fake_a), 1) + squared(judges[1](fake_b), 1)
            cycle = F.l1_loss(to_a(fake_b), a) + F.l1_loss(to_b(fake_a), b)
            identity = F.l1_loss(to_a(a), a) + F.l1_loss(to_b(b), b)
        descend(generator_adam, fooling + 10 * cycle + 5 * identity)
        judges.requires_grad_(True)
        loss = 0
        for judge, real, fake, history in zip(judges, (a, b), (fake_a, fake_b), histories):
            fake = fake.detach()
            if len(history) < 50:
                history.append(fake)
            elif random.random() < 0.5:
                place = random.randrange(50)
                fake, history[place] = history[place], fake
            with precision:
                loss = loss + (squared(judge(real), 1) + squared(judge(fake), 0)) / 2
        descend(judge_adam, loss)
        yield


def srgan(device, precision):
    generator, judge = srresnet().to(device), srgan_discriminator().to(device)
    features = vgg19().features[:36].to(device).eval().requires_grad_(False)
    generator_adam, judge_adam = adam(generator), adam(judge)
    low, high = (torch.rand(16, 3, side, side, device=device) for side in (24, 96))
    while True:
        judge.requires_grad_(True)
        with precision:
            fake = generator(low)
            loss = cross_entropy(judge(high), 1) + cross_entropy(judge(fake.detach()), 0)
        descend(judge_adam, loss)
        judge.requires_grad_(False)
        with precision:
            content = F.mse_loss(features(fake), features(high))
            loss = 0.006 * content + 0.001 * cross_entropy(judge(fake), 1)
        descend(generator_adam, loss)
        yield


LOOPS = {"pix2pix": pix2pix, "cyclegan": cyclegan, "srgan": srgan}

"""Speed baselines: LF-Font's first phase and MX-Font as textbook PyTorch loops. Do not tune them.

Each loop yields after every step, and puts as many glyphs through each network as ours does.
"""

import copy
from itertools import combinations, pairwise

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import nn
from torch.nn.utils import spectral_norm

FONTS, CHARACTERS, COMPONENTS, EXPERTS = 20, 2000, 355, 6


def convolution(inputs, outputs, size, stride=1, spectral=False):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    return spectral_norm(layer) if spectral else layer


def block(inputs, outputs, resize=None, dropout=0, spectral=False):
    return nn.Sequential(
        nn.Identity() if spectral else nn.InstanceNorm2d(inputs),
        nn.ReLU(),
        nn.Upsample(scale_factor=2) if resize == "up" else nn.Identity(),
        nn.Dropout2d(dropout) if dropout else nn.Identity(),
        convolution(inputs, outputs, 3, 2 if resize == "stride" else 1, spectral),
        nn.AvgPool2d(2) if resize == "down" else nn.Identity(),
    )


class Residual(nn.Module):
    def __init__(self, inputs, outputs, resize=None, dropout=0, spectral=False):
        super().__init__()
        self.body = nn.Sequential(
            block(inputs, outputs, None, dropout, spectral),
            block(outputs, outputs, resize, dropout, spectral),
        )
        self.shortcut = nn.Sequential()
        if inputs != outputs:
            self.shortcut.append(convolution(inputs, outputs, 1, 1, spectral))
        if resize:
            self.shortcut.append(nn.AvgPool2d(2))

    def forward(self, maps):
        return self.body(maps) + self.shortcut(maps)


class CBAM(nn.Module):
    def __init__(self, width):
        super().__init__()
        hidden = max(1, width // 16)
        self.channels = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.places = nn.Sequential(
            nn.Conv2d(2, 1, 7, padding=3, bias=False), nn.BatchNorm2d(1, momentum=0.01)
        )

    def forward(self, maps):
        gate = self.channels(maps.mean((2, 3))) + self.channels(maps.amax((2, 3)))
        maps = maps * gate.sigmoid()[:, :, None, None]
        return maps * self.places(torch.stack([maps.amax(1), maps.mean(1)], 1)).sigmoid()


class Context(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weigh, hidden = nn.Conv2d(width, 1, 1), width // 4
        self.mix = nn.Sequential(
            nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, maps):
        summary = maps.flatten(2) @ self.weigh(maps).flatten(2).softmax(2).mT
        return maps + self.mix(summary[..., 0])[:, :, None, None]


class Encoder(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.trunk = nn.Sequential(
            convolution(1, 32, 3),
            block(32, 64, "down"),
            Context(64),
            block(64, 128, "down"),
            CBAM(128),
        )
        self.skips, self.mains = (
            nn.ModuleList(
                nn.Sequential(Residual(128, width, resize), CBAM(width), Residual(width, width))
                for _ in range(heads)
            )
            for width, resize in ((128, None), (256, "down"))
        )

    def heads(self, maps):
        skips = [head(maps) for head in self.skips]
        return [head(skip) for head, skip in zip(self.mains, skips)], skips


class Decoder(nn.Module):
    def __init__(self, mains, skips):
        super().__init__()
        body = (Residual(256, 256) for _ in range(3))
        self.coarse = nn.Sequential(convolution(256 * mains, 256, 1), *body, block(256, 128, "up"))
        self.skip = convolution(128 * skips, 128, 1)
        self.fine = nn.Sequential(block(256, 64, "up"), block(64, 32, "up"), block(32, 1))

    def forward(self, main, skip):
        return self.fine(torch.cat([self.coarse(main), self.skip(skip)], 1)).tanh()


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([convolution(1, 32, 3, 2, True)])
        for inputs, outputs in pairwise((32, 64, 128, 256, 512, 512)):
            self.blocks.append(Residual(inputs, outputs, "down" if inputs < 256 else None, 0, True))
        self.tables = nn.ModuleList(
            spectral_norm(nn.Embedding(count, 512)) for count in (FONTS, CHARACTERS)
        )

    def forward(self, maps, labels):
        every = [maps := layer(maps) for layer in self.blocks]
        summary = maps.relu().mean((2, 3))
        return torch.stack([(summary * table(labels)).sum(1) for table in self.tables]), every


def classifier(classes):
    return nn.Sequential(
        Residual(256, 512, "down", 0.3),
        Residual(512, 512, None, 0.3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(512, classes),
    )


def train(generator, reader, real, draw, auxiliary, precision):
    """The step of both. `auxiliary` gives the other losses from the result of `draw`."""
    judge, average = Discriminator().to(real.device), copy.deepcopy(generator)
    average.eval().requires_grad_(False)
    judge_adam, *adams = (
        torch.optim.Adam(network.parameters(), 2e-4, (0.0, 0.9))
        for network in (judge, generator, reader)
    )
    labels = torch.randint(FONTS, (len(real),), device=real.device)
    while True:
        judge.requires_grad_(True)
        with precision:
            fake, features = draw()
            real_logits, real_maps = judge(real, labels)
            loss = (1 - real_logits).relu() + (1 + judge(fake.detach(), labels)[0]).relu()
        judge_adam.zero_grad()
        loss.mean(1).sum().backward()
        judge_adam.step()
        judge.requires_grad_(False)
        with precision:
            logits, maps = judge(fake, labels)
            loss = sum(F.l1_loss(ours, theirs.detach()) for ours, theirs in zip(maps, real_maps))
            loss = loss / 6 - logits.mean(1).sum() + 0.1 * F.l1_loss(fake, real)
            loss = loss + auxiliary(fake, features, average)
        for adam in adams:
            adam.zero_grad()
        loss.backward()
        for adam in adams:
            adam.step()
        for old, new in zip(average.parameters(), generator.parameters()):
            old.lerp_(new.detach(), 0.001)
        yield


def frozen(network, inputs):
    network.requires_grad_(False)
    result = network(inputs)
    network.requires_grad_(True)
    return result


def lffont(device, precision, side=128, batch_size=8):
    strides = (block(width, 2 * width, "stride") for width in (32, 64, 128))
    content = nn.Sequential(convolution(1, 32, 3), *strides, block(256, 256))
    parts = Encoder(1), nn.Embedding(COMPONENTS, 128), content, Decoder(2, 1)
    generator, reader = nn.ModuleList(parts).to(device), classifier(COMPONENTS).to(device)
    references, sources, real = (
        torch.rand(count * batch_size, 1, side, side, device=device) * 2 - 1 for count in (3, 4, 4)
    )
    shown, asked = (torch.randint(COMPONENTS, (n * batch_size,), device=device) for n in (12, 8))

    def encode(networks, glyphs, components):
        maps = networks[0].trunk(glyphs).repeat_interleave(len(components) // len(glyphs), 0)
        levels = networks[0].heads(maps + networks[1](components)[:, :, None, None])
        return [level[0].sigmoid() for level in levels]

    def draw():
        levels = encode(generator, references, shown)
        main, skip = (torch.stack([part.mean(0) for part in maps.split(3)]) for maps in levels)
        return generator[3](torch.cat([main, generator[2](sources)], 1), skip), levels[0]

    def auxiliary(fake, main, average):
        reread = frozen(reader, encode(average, fake, asked)[0])
        return 0.1 * (F.cross_entropy(reader(main), shown) + F.cross_entropy(reread, asked))

    return train(generator, reader, real, draw, auxiliary, precision)


def hsic(first, second):
    """Of two sets of vectors, by the formula of Song et al. (JMLR 2012)."""
    count = len(first)
    a, b = (
        torch.exp(-(part[:, None] - part).square().sum(2) / 2) * (1 - torch.eye(count).to(part))
        for part in (first, second)
    )
    total = (a @ b).trace() + a.sum() * b.sum() / (count - 1) / (count - 2)
    return (total - 2 * (a @ b).sum() / (count - 2)) / count / (count - 3)


def match(chances):
    """The (expert, component) pairs of an E x M array, by repeated linear assignment."""
    experts, components, pairs = *(list(range(length)) for length in chances.shape), []
    few = len(components) < len(experts)
    while experts and components:
        rows, columns = linear_sum_assignment(chances[experts][:, components], maximize=True)
        found = [(experts[row], components[column]) for row, column in zip(rows, columns)]
        pairs += found
        if few:
            experts = sorted(set(experts) - {expert for expert, _ in found})
        else:
            components = sorted(set(components) - {component for _, component in found})
    return pairs


def mxfont(device, precision, side=128, batch_size=8):
    def per_expert(inputs, outputs):
        return nn.ModuleList(
            nn.ModuleList(nn.Conv2d(inputs * width, outputs * width, 1) for _ in range(EXPERTS))
            for width in (256, 128)
        )

    parts = Encoder(EXPERTS), per_expert(1, 2), per_expert(2, 1), Decoder(EXPERTS, EXPERTS)
    generator, reader = nn.ModuleList(parts).to(device), classifier(FONTS + COMPONENTS).to(device)
    shown, real = (
        torch.rand(count * batch_size, 1, side, side, device=device) * 2 - 1 for count in (6, 1)
    )
    fonts = torch.randint(FONTS, (len(shown),), device=device)

    def encode(networks, glyphs):
        """The main features, and each level's (style, content) for each expert."""
        levels = networks[0].heads(networks[0].trunk(glyphs))
        return levels[0], [
            [split(maps).chunk(2, 1) for split, maps in zip(*level)]
            for level in zip(networks[1], levels)
        ]

    def draw():
        features, merged = encode(generator, shown), []
        for merges, halves in zip(generator[2], features[1]):
            means = (
                [half.unflatten(0, (2, batch_size, 3))[k].mean(1) for k, half in enumerate(pair)]
                for pair in halves
            )
            merged.append(torch.cat([f(torch.cat(pair, 1)) for f, pair in zip(merges, means)], 1))
        return generator[3](*merged), features

    def classify(read, halves):
        styles, contents = (read(torch.cat(half)).float() for half in zip(*halves))
        count = len(styles) // EXPERTS
        loss = F.cross_entropy(styles[:, :FONTS], fonts[:count].repeat(EXPERTS))
        for logs in contents[:, FONTS:].log_softmax(1).unflatten(0, (EXPERTS, -1)).unbind(1):
            experts, components = zip(*match(logs[:, :4].detach().exp().cpu().numpy()))
            loss = loss - logs[experts, components].mean() / count
        return loss

    def auxiliary(fake, features, average):
        mains, halves = features
        loss = classify(reader, halves[0])
        loss = loss + classify(lambda maps: frozen(reader, maps), encode(average, fake)[1][0])
        for pair in combinations([maps.mean((2, 3)).float() for maps in mains], 2):
            loss = loss + hsic(*pair)
        for pair in (*halves[0], *halves[1]):
            for groups in zip(*(half.mean((2, 3)).float().chunk(2) for half in pair)):
                loss = loss + hsic(*groups)
        return loss

    return train(generator, reader, real, draw, auxiliary, precision)


LOOPS = {"lffont": lffont, "mxfont": mxfont}

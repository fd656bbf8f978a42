"""A speed baseline: HiFi-GAN as a textbook PyTorch loop. Do not tune it.

The networks have the key names of the authors' files, so the tests use them too.
"""

from itertools import pairwise

import librosa
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import spectral_norm
from torch.nn.utils.parametrizations import weight_norm

from benchmarks.plain_translators import descend

V2 = {
    "resblock": "1",
    "upsample_rates": [8, 8, 2, 2],
    "upsample_kernel_sizes": [16, 16, 4, 4],
    "upsample_initial_channel": 128,
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "num_mels": 80,
    "n_fft": 1024,
    "hop_size": 256,
    "win_size": 1024,
    "sampling_rate": 22050,
    "fmin": 0,
    "fmax": 8000,
}


def same(inputs, outputs, size, dilation=1):
    return weight_norm(nn.Conv1d(inputs, outputs, size, 1, dilation * (size - 1) // 2, dilation))


class TwoLayerBlock(nn.Module):
    def __init__(self, width, size, dilations):
        super().__init__()
        self.convs1 = nn.ModuleList(same(width, width, size, step) for step in dilations)
        self.convs2 = nn.ModuleList(same(width, width, size) for _ in dilations)

    def forward(self, x):
        for first, second in zip(self.convs1, self.convs2):
            x = x + second(F.leaky_relu(first(F.leaky_relu(x, 0.1)), 0.1))
        return x


class OneLayerBlock(nn.Module):
    def __init__(self, width, size, dilations):
        super().__init__()
        self.convs = nn.ModuleList(same(width, width, size, step) for step in dilations)

    def forward(self, x):
        for layer in self.convs:
            x = x + layer(F.leaky_relu(x, 0.1))
        return x


class Generator(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["upsample_initial_channel"]
        block = TwoLayerBlock if config["resblock"] == "1" else OneLayerBlock
        self.conv_pre = same(config["num_mels"], width, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, size in zip(config["upsample_rates"], config["upsample_kernel_sizes"]):
            layer = nn.ConvTranspose1d(width, width := width // 2, size, rate, (size - rate) // 2)
            self.ups.append(weight_norm(layer))
            for shape in zip(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"]):
                self.resblocks.append(block(width, *shape))
        self.conv_post = same(width, 1, 7)

    def forward(self, x):
        x, count = self.conv_pre(x), len(self.resblocks) // len(self.ups)
        for index, layer in enumerate(self.ups):
            x = layer(F.leaky_relu(x, 0.1))
            x = sum(block(x) for block in self.resblocks[index * count :][:count]) / count
        return self.conv_post(F.leaky_relu(x)).tanh()


class Judge(nn.Module):
    def forward(self, x):
        x, maps = self.arranged(x), []
        for layer in self.convs:
            maps.append(x := F.leaky_relu(layer(x), 0.1))
        return [*maps, self.conv_post(x)]


class PeriodJudge(Judge):
    def __init__(self, period, width):
        super().__init__()
        widths = [1, width, 4 * width, 16 * width, 32 * width, 32 * width]
        self.period = period
        self.convs = nn.ModuleList(
            weight_norm(nn.Conv2d(*pair, (5, 1), (stride, 1), (2, 0)))
            for pair, stride in zip(pairwise(widths), (3, 3, 3, 3, 1))
        )
        self.conv_post = weight_norm(nn.Conv2d(widths[-1], 1, (3, 1), 1, (1, 0)))

    def arranged(self, x):
        if x.shape[2] % self.period:
            x = F.pad(x, (0, -x.shape[2] % self.period), "reflect")
        return x.view(len(x), 1, -1, self.period)


class ScaleJudge(Judge):
    def __init__(self, poolings, width):
        super().__init__()
        norm, self.poolings = weight_norm if poolings else spectral_norm, poolings
        widths = [1, *(width * factor for factor in (4, 4, 8, 16, 32, 32, 32))]
        shapes = zip([15, *[41] * 5, 5], (1, 2, 2, 4, 4, 1, 1), (1, 4, 16, 16, 16, 16, 1))
        self.convs = nn.ModuleList(
            norm(nn.Conv1d(*pair, size, stride, size // 2, groups=groups))
            for pair, (size, stride, groups) in zip(pairwise(widths), shapes)
        )
        self.conv_post = norm(nn.Conv1d(widths[-1], 1, 3, 1, 1))

    def arranged(self, x):
        for _ in range(self.poolings):
            x = F.avg_pool1d(x, 4, 2, 2)
        return x


def discriminators(width=32):
    groups = {
        "mpd": [PeriodJudge(period, width) for period in (2, 3, 5, 7, 11)],
        "msd": [ScaleJudge(poolings, width) for poolings in range(3)],
    }
    return nn.ModuleDict(
        {key: nn.ModuleDict({"discriminators": nn.ModuleList(groups[key])}) for key in groups}
    )


class Spectrogram(nn.Module):
    def __init__(self, fmax, rate=22050):
        super().__init__()
        bank = librosa.filters.mel(sr=rate, n_fft=1024, n_mels=80, fmax=fmax)
        self.register_buffer("bank", torch.from_numpy(bank))
        self.register_buffer("window", torch.hann_window(1024))

    def forward(self, x):
        padded = F.pad(x.to(self.bank), (384, 384), "reflect")[:, 0]
        bins = torch.stft(padded, 1024, 256, window=self.window, center=False, return_complex=True)
        return (self.bank @ (bins.real**2 + bins.imag**2 + 1e-9).sqrt()).clamp(1e-5).log()


def judged(judges, x):
    return [judge(x) for group in judges.values() for judge in group["discriminators"]]


def discriminator_loss(judges, real, fake):
    pairs = zip(judged(judges, real), judged(judges, fake.detach()))
    return sum(((1 - a[-1]) ** 2).mean() + (b[-1] ** 2).mean() for a, b in pairs)


def generator_loss(judges, real, fake, full_band):
    loss = 45 * F.l1_loss(full_band(fake), full_band(real))
    for real_maps, fake_maps in zip(judged(judges, real), judged(judges, fake)):
        loss = loss + ((1 - fake_maps[-1]) ** 2).mean()
        loss = loss + 2 * sum(map(F.l1_loss, fake_maps, real_maps))
    return loss


def hifigan(device, precision, batch_size=16):
    """As in the authors' loop, the discriminators are not frozen while the generator learns."""
    generator, judges = Generator(V2).to(device), discriminators().to(device)
    features, full_band = Spectrogram(8000).to(device), Spectrogram(None).to(device)
    generator_adam, judge_adam = (
        torch.optim.AdamW(network.parameters(), 2e-4, (0.8, 0.99))
        for network in (generator, judges)
    )
    real = torch.rand(batch_size, 1, 8192, device=device) - 0.5
    while True:
        mel = features(real)
        with precision:
            fake = generator(mel)
            loss = discriminator_loss(judges, real, fake)
        descend(judge_adam, loss)
        with precision:
            loss = generator_loss(judges, real, fake, full_band)
        descend(generator_adam, loss)
        yield

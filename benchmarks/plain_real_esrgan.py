"""Speed baseline: Real-ESRGAN as a textbook PyTorch loop. Do not tune it.

It borrows our degradation, so that costs both sides the same. The networks have the key names of
their authors' files and take images in [0, 1], so the tests use them too.
"""

import copy
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import spectral_norm
from torchvision.models import vgg19
from torchvision.transforms.functional import normalize

from benchmarks.plain_translators import cross_entropy, descend
from pl_gans.transforms import SecondOrderDegradation, sharpen

VGG19_LAYERS = {2: 0.1, 7: 0.1, 16: 1, 25: 1, 34: 1}


class Compact(nn.Module):
    def __init__(self, channels=3, width=64, blocks=32, scale=4):
        super().__init__()
        self.scale, layers = scale, [nn.Conv2d(channels, width, 3, 1, 1), nn.PReLU(width)]
        for _ in range(blocks):
            layers += [nn.Conv2d(width, width, 3, 1, 1), nn.PReLU(width)]
        self.body = nn.Sequential(*layers, nn.Conv2d(width, channels * scale**2, 3, 1, 1))

    def forward(self, images):
        nearest = F.interpolate(images, scale_factor=self.scale)
        return F.pixel_shuffle(self.body(images), self.scale) + nearest


class UNet(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.conv0 = nn.Conv2d(3, width, 3, 1, 1)
        shapes = [(1, 2), (2, 4), (4, 8), (8, 4), (4, 2), (2, 1), (1, 1), (1, 1)]
        for index, (inputs, outputs) in enumerate(shapes, 1):
            side, stride = (4, 2) if outputs > inputs else (3, 1)
            layer = nn.Conv2d(inputs * width, outputs * width, side, stride, 1, bias=False)
            self.add_module(f"conv{index}", spectral_norm(layer))
        self.conv9 = nn.Conv2d(width, 1, 3, 1, 1)

    def forward(self, images):
        leaky = partial(F.leaky_relu, negative_slope=0.2, inplace=True)
        double = partial(F.interpolate, scale_factor=2, mode="bilinear")
        x0 = leaky(self.conv0(images))
        x1 = leaky(self.conv1(x0))
        x2 = leaky(self.conv2(x1))
        x = leaky(self.conv3(x2))
        x = leaky(self.conv4(double(x))) + x2
        x = leaky(self.conv5(double(x))) + x1
        x = leaky(self.conv6(double(x))) + x0
        return self.conv9(leaky(self.conv8(leaky(self.conv7(x)))))


def perceptual_loss(vgg, weights, fake, target):
    """`weights` are by the index of a layer of `vgg`."""
    pair = [normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) for x in (fake, target)]
    loss = 0
    for index, layer in enumerate(vgg[: max(weights) + 1]):
        pair = [x.relu() if isinstance(layer, nn.ReLU) else layer(x) for x in pair]
        if index in weights:
            loss = loss + weights[index] * F.l1_loss(*pair)
    return loss


def real_esrgan(device, precision, adversarial=True, batch_size=12):
    generator, judge = Compact().to(device), UNet().to(device)
    average = copy.deepcopy(generator).requires_grad_(False)
    vgg = vgg19().features.to(device).eval().requires_grad_(False)
    generator_adam, judge_adam = (
        torch.optim.Adam(network.parameters(), 1e-4, (0.9, 0.99)) for network in (generator, judge)
    )
    crops = torch.rand(batch_size, 3, 400, 400, device=device) * 2 - 1
    while True:
        low = SecondOrderDegradation()(sharpen(crops))[:, :, :64, :64] / 255
        window = crops[:, :, :256, :256]
        real, target = ((window + 1) / 2).contiguous(), (sharpen(window) + 1) / 2
        judge.requires_grad_(False)
        with precision:
            fake = generator(low.contiguous())
            loss = F.l1_loss(fake, target)
            if adversarial:
                loss = loss + perceptual_loss(vgg, VGG19_LAYERS, fake, target)
                loss = loss + 0.1 * cross_entropy(judge(fake), 1)
        descend(generator_adam, loss)
        if adversarial:
            judge.requires_grad_(True)
            judge_adam.zero_grad()
            for images, label in ((real, 1), (fake.detach(), 0)):
                with precision:
                    loss = cross_entropy(judge(images), label)
                loss.backward()
            judge_adam.step()
        for mean, weight in zip(average.parameters(), generator.parameters()):
            mean.mul_(0.999).add_(weight.detach(), alpha=0.001)
        yield


LOOPS = {
    "real-esrgan": real_esrgan,
    "real-esrgan, pretraining": partial(real_esrgan, adversarial=False),
}

"""CycleGAN's generator and its image pool (Zhu et al., ICCV 2017, arXiv 1703.10593)."""

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, Residual, prepare_convolutions


def _mirrored(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect")


def _activate(channels: int) -> list[nn.Module]:
    return [InstanceNorm(channels), nn.ReLU(inplace=True)]


class Generator(nn.Module):
    """N x `inputs` x H x W to N x `outputs` x H x W in [-1, 1]. Sides are multiples of 4."""

    def __init__(self, inputs: int, outputs: int, width: int, blocks: int) -> None:
        super().__init__()
        wide = 4 * width
        layers = [_mirrored(inputs, width, 7), *_activate(width)]
        for count in (width, 2 * width):
            layers += [nn.Conv2d(count, 2 * count, 3, 2, 1), *_activate(2 * count)]
        for _ in range(blocks):
            first, second = _mirrored(wide, wide, 3), _mirrored(wide, wide, 3)
            layers.append(Residual(first, *_activate(wide), second, InstanceNorm(wide)))
        for count in (2 * width, width):
            layers += [nn.ConvTranspose2d(2 * count, count, 3, 2, 1, 1), *_activate(count)]
        self.layers = nn.Sequential(*layers, _mirrored(width, outputs, 7), nn.Tanh())
        prepare_convolutions(self, 0.02)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class ImagePool:
    """Earlier fakes for a discriminator, kept on their device. Nothing here waits for it.

    It is no module, because DDP would overwrite each rank's buffers with the first rank's.

    Attributes:
        state: "images" and their "count"; empty until the first call.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.state: dict[str, Tensor] = {}

    def __call__(self, fakes: Tensor) -> Tensor:
        """Store each image. Once full, with even odds pass it on, or swap it for a stored one."""
        fakes = fakes.detach()
        if not self.size:
            return fakes
        shape, device = (self.size, *fakes.shape[1:]), fakes.device
        if not self.state or self.state["images"].shape != shape:
            self.state = {"images": fakes.new_zeros(shape), "count": torch.zeros(1).long()}
        stored, count = self.state["images"].to(fakes), self.state["count"].to(device)
        coins = torch.rand(len(fakes), 1, device=device) < 0.5
        slots = torch.randint(self.size, (len(fakes), 1), device=device)
        results = []
        for image, coin, slot in zip(fakes.split(1), coins, slots):
            full = count == self.size
            slot = torch.where(full, slot, count)
            earlier = stored.index_select(0, slot)
            # One bad image would otherwise spoil a later update too.
            keep = (coin | ~full) & image.isfinite().all()
            results.append(torch.where(keep & full, earlier, image))
            stored.index_copy_(0, slot, torch.where(keep, image, earlier))
            count = count + (keep & ~full)
        self.state = {"images": stored, "count": count}
        return torch.cat(results)

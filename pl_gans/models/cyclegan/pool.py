"""CycleGAN's image pool (Zhu et al., ICCV 2017, arXiv 1703.10593)."""

import torch
from torch import Tensor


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

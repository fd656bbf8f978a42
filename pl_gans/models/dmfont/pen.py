"""How DM-Font draws glyphs: through its dynamic and its persistent memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pl_gans.models.dmfont.networks import recall
from pl_gans.models.shared.glyph_networks import Features
from pl_gans.tasks.base import Batch
from pl_gans.tasks.pens import Pen, in_parts


def decode(generator: Any, recalled: Features, addresses: Tensor) -> Tensor:
    """Glyphs from what the dynamic memory gave for N x T `addresses`."""
    return generator["decoder"](recalled.main + generator["memory"](addresses), recalled.skip)


class MemoryPen(Pen):
    """The `Pen` of a `generator` that has an "encoder", a "memory" and a "decoder"."""

    uses_source = False

    @property
    def needs_cover(self) -> bool:
        return True

    def __call__(self, references: Tensor, at: Tensor, wanted: Tensor) -> Tensor:
        recalled = recall(self.generator["encoder"](references.flatten(0, 1)), at, wanted)
        return decode(self.generator, recalled, wanted.flatten(0, 1))

    def episodes(self, batch: Batch) -> Tensor:
        references, keys = batch["references"], ("reference_components", "target_components")
        return self(references, *(batch[key].to(references.device) for key in keys))

    def study(self, references: Tensor, addresses: np.ndarray) -> list[Tensor]:
        """The mean main and skip features at every address, summed batch by batch."""
        rows, count = torch.from_numpy(addresses).to(references.device), len(self.script.components)
        totals: list[Tensor] = []
        for part in in_parts(len(references), references):
            written = self.generator["encoder"](references[part])
            totals = totals or [maps.new_zeros(count, *maps.shape[2:]) for maps in written]
            for total, maps in zip(totals, written):
                total.index_add_(0, rows[part].flatten(), maps.flatten(0, 1))
        writes = np.bincount(addresses.ravel(), minlength=count).clip(min=1)
        return [total / total.new_tensor(writes).view(-1, 1, 1, 1) for total in totals]

    def draw(self, style: list[Tensor], addresses: np.ndarray, sources: None) -> Tensor:
        rows = torch.from_numpy(addresses).to(style[0].device)
        return decode(self.generator, Features(*(part[rows] for part in style)), rows)

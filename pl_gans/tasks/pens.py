"""How a font family draws glyphs, as `GlyphWriter` needs to know it."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pl_gans.media.scripts import Script
from pl_gans.tasks.base import Batch
from pl_gans.tasks.images import images_at_once

USUAL_REFERENCES = 8


class Pen:
    """It is called without gradients. Glyphs are N x 1 x H x W in [-1, 1], on the networks' device.

    Addresses are N x the longest list of components, filled with -1, and on the CPU.

    Args:
        generator: The networks.
        script: The characters and their components.

    Attributes:
        uses_source: Whether it needs each character's glyph in a source font.
        uses_script: Whether it knows only the characters of its script.
    """

    uses_source: ClassVar[bool] = True
    uses_script: ClassVar[bool] = True

    def __init__(self, generator: Any, script: Script) -> None:
        self.generator, self.script = generator, script

    @property
    def needs_cover(self) -> bool:
        """Whether it draws only those components that the references show."""
        return False

    def unlearned(self) -> set[int]:
        """The components that no references could make it draw."""
        return set()

    def suggested(self, among: Collection[str] | None = None) -> list[str]:
        """Characters that make good references."""
        cover = self.script.cover(among=among)
        return cover if self.needs_cover else cover[:USUAL_REFERENCES]

    def study(self, references: Tensor, addresses: np.ndarray) -> Any:
        """What `draw` needs to know of a font. There may be any number of references."""
        raise NotImplementedError

    def draw(self, style: Any, addresses: np.ndarray, sources: Any) -> Tensor:
        """A few glyphs in the `style` that `study` gave."""
        raise NotImplementedError

    def episodes(self, batch: Batch) -> Tensor:
        """The targets of a few held-out episodes: (episodes x targets) x 1 x H x W."""
        keys = "references", "reference_components", "target_components", "sources"
        return torch.cat(
            [
                self.draw(self.study(references, at.cpu().numpy()), wanted.cpu().numpy(), sources)
                for references, at, wanted, sources in zip(*(batch[key] for key in keys))
            ]
        )


def glyphs_at_once(device: torch.device, side: int) -> int:
    """This bounds the memory of inference, however many glyphs there are."""
    return images_at_once(device, side**2)


def in_parts(count: int, like: Tensor) -> list[slice]:
    """Slices of `count` items that each cost about as much as one of the glyphs `like`."""
    step = glyphs_at_once(like.device, like.shape[-1])
    return [slice(start, start + step) for start in range(0, count, step)]

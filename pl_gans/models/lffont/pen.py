"""How LF-Font draws glyphs: from factors or, before its second phase, from stored components."""

import numpy as np
import torch
from torch import Tensor

from pl_gans.models.shared.glyph_networks import Features
from pl_gans.tasks.pens import Pen, in_parts


class FactorPen(Pen):
    """The `Pen` of a `generator` that has an "encoder", "factors" and a "decoder"."""

    @property
    def needs_cover(self) -> bool:
        return not self.generator["factors"].in_use.cpu()

    def unlearned(self) -> set[int]:
        """Their conditions are still at their first value, 0."""
        return set(np.flatnonzero(~self.generator["encoder"].conditions.any(1).cpu()).tolist())

    def _means(self, glyphs: Tensor, pairs: np.ndarray, hits: np.ndarray) -> Features:
        """For each row of `hits`, the mean of the (glyph, component) `pairs` with those weights."""
        shares, totals = glyphs.new_tensor(hits / hits.sum(1, keepdims=True)), list[Tensor]()
        for part in in_parts(len(pairs), glyphs):
            used, rows = np.unique(pairs[part, 0], return_inverse=True)
            indices = (torch.tensor(item, device=glyphs.device) for item in (rows, pairs[part, 1]))
            found = self.generator["encoder"](glyphs[used[0] : used[-1] + 1], *indices)
            sums = [torch.tensordot(shares[:, part], maps, 1) for maps in found]
            totals = list(map(torch.add, totals, sums)) if totals else sums
        return Features(*totals)

    def study(
        self, references: Tensor, addresses: np.ndarray
    ) -> tuple[Features, np.ndarray | None]:
        """The mean of all pairs; or, in the first phase, of each component, and which those are."""
        pairs, _ = _pairs(addresses)
        if not self.needs_cover:
            return self._means(references, pairs, np.ones((1, len(pairs)))), None
        shown = np.unique(pairs[:, 1])
        return self._means(references, pairs, shown[:, None] == pairs[:, 1]), shown

    def draw(
        self, style: tuple[Features, np.ndarray | None], addresses: np.ndarray, sources: Tensor
    ) -> Tensor:
        means, shown = style
        if shown is None:
            pairs, repeats = _pairs(addresses)
            hits = np.where(np.arange(len(sources))[:, None] == pairs[:, 0], repeats, 0)
            features = self.generator["factors"](means, self._means(sources, pairs, hits))
        else:
            hits = (addresses[..., None] == shown).sum(1)
            shares = sources.new_tensor(hits / hits.sum(1, keepdims=True))
            features = Features(*(torch.tensordot(shares, maps, 1) for maps in means))
        return self.generator["decoder"](features, sources)


def _pairs(addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of (glyph, component), in order, and how often each is in its list."""
    glyphs, places = np.nonzero(addresses >= 0)
    return np.unique(np.stack([glyphs, addresses[glyphs, places]], 1), axis=0, return_counts=True)

"""How MX-Font draws glyphs: the references' mean style, merged with a source glyph's content."""

import numpy as np
import torch
from torch import Tensor

from pl_gans.models.shared.glyph_networks import Features
from pl_gans.tasks.pens import Pen, in_parts


class ExpertPen(Pen):
    """The `Pen` of a `generator` that has an "encoder", a "split" and a "decoder"."""

    uses_script = False

    def study(self, references: Tensor, addresses: np.ndarray) -> Features:
        totals: list[Tensor] = []
        for part in in_parts(len(references), references):
            sums = [maps.sum(1, True) for maps in self.generator["encoder"](references[part])]
            totals = list(map(torch.add, totals, sums)) if totals else sums
        return Features(*(total / len(references) for total in totals))

    def draw(self, style: Features, addresses: np.ndarray, sources: Tensor) -> Tensor:
        encoder, split, decoder = self.generator.values()
        return decoder(*split(style, encoder(sources)))

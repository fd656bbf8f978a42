"""How DM-Font draws glyphs: through its dynamic and its persistent memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.scripts import Script
from pl_gans.models.dmfont.networks import Components, recall
from pl_gans.transforms import to_float

BATCH_SIZE = 16


def decode(generator: Any, recalled: Components, addresses: Tensor) -> Tensor:
    """Glyphs from what the dynamic memory gave for N x T `addresses`."""
    return generator["decoder"](recalled.main + generator["memory"](addresses), recalled.skip)


class MemoryPen:
    """The `Pen` of a `generator` that has an "encoder", a "memory" and a "decoder"."""

    def __init__(self, generator: Any, script: Script) -> None:
        self.generator, self.script = generator, script

    @property
    def _reference(self) -> Tensor:
        return self.generator["memory"].table

    def __call__(self, references: Tensor, at: Tensor, wanted: Tensor) -> Tensor:
        recalled = recall(self.generator["encoder"](references.flatten(0, 1)), at, wanted)
        return decode(self.generator, recalled, wanted.flatten(0, 1))

    def episodes(self, batch: dict[str, Any]) -> Tensor:
        keys, device = ("reference_components", "target_components"), self._reference.device
        references = to_float(batch["references"]).to(self._reference)
        return self(references, *(batch[key].to(device) for key in keys))

    def glyphs(self, references: Mapping[str, Tensor], wanted: Sequence[str]) -> Tensor:
        addresses = self.script.table(wanted)
        if missing := sorted(set(addresses.flat) - set(self.script.table(references).flat)):
            names = ", ".join(self.script.components[item] for item in missing)
            raise InputError(
                f"The references lack {names}. "
                f"Glyphs of these characters would do: {' '.join(self.script.cover(missing))}"
            )
        memory, drawn = self._memorize(references), []
        for rows in torch.from_numpy(addresses).to(self._reference.device).split(BATCH_SIZE):
            recalled = Components(*(part[rows] for part in memory))
            drawn.append(decode(self.generator, recalled, rows).cpu())
        return torch.cat(drawn)

    def _memorize(self, glyphs: Mapping[str, Tensor]) -> list[Tensor]:
        """The mean main and skip features at every address, summed batch by batch."""
        images, count = torch.stack(list(glyphs.values())), len(self.script.components)
        addresses = torch.from_numpy(self.script.table(glyphs)).to(self._reference.device)
        totals: list[Tensor] = []
        for part, rows in zip(images.split(BATCH_SIZE), addresses.split(BATCH_SIZE)):
            written = self.generator["encoder"](to_float(part).to(self._reference))
            totals = totals or [maps.new_zeros(count, *maps.shape[2:]) for maps in written]
            for total, maps in zip(totals, written):
                total.index_add_(0, rows.flatten(), maps.flatten(0, 1))
        writes = addresses.flatten().bincount(minlength=count).clamp(min=1).view(-1, 1, 1, 1)
        return [total / writes for total in totals]

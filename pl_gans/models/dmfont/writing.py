"""What a trained DM-Font can do: the part of `DMFontModule` that does not train."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.media.glyphs import BLANK_ABOVE, named_character, read_faces, render
from pl_gans.media.reading import read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.media.scripts import Script
from pl_gans.metrics import ssim
from pl_gans.models.dmfont.networks import Components, recall
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.images import ImageModule, checked_images
from pl_gans.transforms import resize, to_float, to_uint8

# Enough of a font file's glyphs to find its largest, by which all are scaled as in training.
MEASURED_GLYPHS = 2448
BATCH_SIZE = 16


def decode(generator: Any, recalled: Components, addresses: Tensor) -> Tensor:
    """Glyphs from what the dynamic memory gave for N x T `addresses`."""
    return generator["decoder"](recalled.main + generator["memory"](addresses), recalled.skip)


class FontWriting(ImageModule):
    """Results come from the averaged generator in eval mode, and are on the CPU."""

    text_method = "write"
    script: Script
    side: int
    averaged_generator: Any

    def forward(
        self, references: Tensor, reference_components: Tensor, target_components: Tensor
    ) -> Tensor:
        """A batch's targets as floats, differentiably: (episodes x targets) x 1 x H x W."""
        self.refresh_averages()
        written = self.averaged_generator["encoder"](references.flatten(0, 1))
        recalled = recall(written, reference_components, target_components)
        return decode(self.averaged_generator, recalled, target_components.flatten(0, 1))

    def write(self, text: str, references: PathLike | Mapping[str, Tensor]) -> Tensor:
        """A uint8 glyph for each character of `text`, N x 1 x H x W, black on white.

        Args:
            text: Characters of the model's script. White space gives blank images.
            references: A font file, a folder of `<character>.png`, or uint8 1 x H x W glyphs by
                character. They must show every component of `text`; `script.cover()` lists few
                characters that show all.
        """
        self.learned()
        self.refresh_averages()
        characters = self.script.split(text)
        wanted = [item for item in dict.fromkeys(characters) if not item.isspace()]
        if foreign := [item for item in wanted if item not in self.script.addresses]:
            raise InputError(f"The model's script does not have: {' '.join(foreign)}")
        if not wanted:
            raise InputError("There is no character to write.")
        glyphs, addresses = self._references(references), self.script.table(wanted)
        if missing := sorted(set(addresses.flat) - set(self.script.table(glyphs).flat)):
            names = ", ".join(self.script.components[item] for item in missing)
            raise InputError(
                f"The references lack {names}. "
                f"Glyphs of these characters would do: {' '.join(self.script.cover(missing))}"
            )
        with self.inferring():
            memory = self._memorize(glyphs)
            drawn: list[Tensor] = []
            for rows in torch.from_numpy(addresses).to(self.device).split(BATCH_SIZE):
                recalled = Components(*(part[rows] for part in memory))
                drawn += to_uint8(decode(self.averaged_generator, recalled, rows)).cpu()
        by_character, blank = dict(zip(wanted, drawn)), torch.full_like(drawn[0], 255)
        return torch.stack([by_character.get(item, blank) for item in characters])

    def _memorize(self, glyphs: dict[str, Tensor]) -> list[Tensor]:
        """The mean main and skip features at every address, summed batch by batch."""
        images, count = torch.stack(list(glyphs.values())), len(self.script.components)
        addresses = torch.from_numpy(self.script.table(glyphs)).to(self.device)
        totals: list[Tensor] = []
        for part, rows in zip(images.split(BATCH_SIZE), addresses.split(BATCH_SIZE)):
            written = self.averaged_generator["encoder"](to_float(part).to(self.device, self.dtype))
            totals = totals or [maps.new_zeros(count, *maps.shape[2:]) for maps in written]
            for total, maps in zip(totals, written):
                total.index_add_(0, rows.flatten(), maps.flatten(0, 1))
        writes = addresses.flatten().bincount(minlength=count).clamp(min=1).view(-1, 1, 1, 1)
        return [total / writes for total in totals]

    def _references(self, source: PathLike | Mapping[str, Tensor]) -> dict[str, Tensor]:
        script, side = self.script, self.side
        if isinstance(source, Mapping):
            glyphs = {
                script.spell(key): resize(checked_images(image[None], 1), side)[0]
                for key, image in source.items()
            }
            if foreign := glyphs.keys() - script.addresses.keys():
                raise InputError(f"The model's script does not have: {' '.join(sorted(foreign))}")
        elif (path := Path(source).expanduser()).is_dir():
            names = {item.name: named_character(item.name, script) for item in find_pictures(path)}
            if unnamed := [name for name, character in names.items() if not character]:
                raise InputError(
                    f"In {path}, not named after a character: {', '.join(unnamed[:20])}"
                )
            glyphs = {
                str(key): read_image(path / name, 1, side, "pad") for name, key in names.items()
            }
        else:
            face = read_faces(path)[0]
            claimed = [item for item in script.addresses if face.claimed.issuperset(item)]
            measured = dict.fromkeys([*script.cover(among=claimed), *claimed[:MEASURED_GLYPHS]])
            characters, images = render(face, list(measured), side)
            glyphs = dict(zip(characters, torch.from_numpy(images[:, None])))
            glyphs = {character: glyphs[character] for character in script.cover(among=characters)}
        return {key: glyph for key, glyph in glyphs.items() if glyph.min() <= BLANK_ABOVE}

    def _episodes(self, batch: Any) -> Tensor:
        keys = ("reference_components", "target_components")
        references = to_float(batch["references"]).to(self.device, self.dtype)
        with self.inferring():
            return to_uint8(self(references, *(batch[key].to(self.device) for key in keys)))

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs `l1` and `ssim` for each evaluation split, and `ssim` over all."""
        output, target = self._episodes(batch), to_uint8(batch["targets"]).flatten(0, 1)
        similarity = ssim(output, target)
        error = (to_float(output) - to_float(target)).abs().mean((1, 2, 3))
        scores, splits = {"ssim": similarity}, np.array(batch.get("split", []))
        for name in dict.fromkeys(splits):
            rows = np.flatnonzero(splits == name)
            scores |= {f"{name}/ssim": similarity[rows], f"{name}/l1": error[rows]}
        self.log_scores(scores, len(output))

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """The uint8 targets of the batch's episodes."""
        return self._episodes(batch).cpu()

    def preview(self, count: int, seed: int) -> Tensor:
        """Held-out episodes: the references, the drawn glyph and the true one."""
        held = self.trainer.datamodule.splits["val"]
        batch = held.gather(np.arange(min(count, len(held))))
        return torch.cat(
            [batch["references"], self._episodes(batch).cpu()[:, None], batch["targets"]], 1
        )[:count]

    def card(self) -> Card:
        return Card(
            "image-to-image",
            f"It draws {self.side} px glyphs of a font from a few of its others.",
            'glyphs = model.write("text in its script", "references/")  # uint8, one per character',
        )

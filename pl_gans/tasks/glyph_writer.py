"""Every glyph of a font, from a few of its others."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.media.glyphs import BLANK_ABOVE, named_character, read_faces, render
from pl_gans.media.reading import read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.media.scripts import Script
from pl_gans.metrics import ssim
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Task
from pl_gans.tasks.images import checked_images
from pl_gans.transforms import resize, to_float, to_uint8

# Enough of a font file's glyphs to find its largest, by which all are scaled as in training.
MEASURED_GLYPHS = 2448


class Pen(Protocol):
    """How one family draws glyphs. It is called without gradients, and gives floats in [-1, 1]."""

    def episodes(self, batch: Batch) -> Tensor:
        """The targets of a batch of `FontDataModule`: (episodes x targets) x 1 x H x W."""

    def glyphs(self, references: Mapping[str, Tensor], wanted: Sequence[str]) -> Tensor:
        """The `wanted` characters in the font of uint8 1 x H x W `references`, on the CPU."""


class GlyphWriter(Task):
    """Writes text in the font of some references. Results are on the CPU.

    Args:
        generator: The networks that `pen` uses.
        pen: Draws the glyphs.
        script: The characters and their components.
        side: That of a glyph, in pixels.
    """

    methods = ("write",)
    unit = "episodes"

    def __init__(self, generator: nn.Module, pen: Pen, script: Script, side: int) -> None:
        super().__init__(generator)
        self.pen, self.script, self.side = pen, script, side

    def write(self, text: str, references: PathLike | Mapping[str, Tensor]) -> Tensor:
        """A uint8 glyph for each character of `text`, N x 1 x H x W, black on white.

        Args:
            text: Characters of the model's script. White space gives blank images.
            references: A font file, a folder of `<character>.png`, or uint8 1 x H x W glyphs by
                character. They must show every component of `text`; `script.cover()` lists few
                characters that show all.
        """
        characters = self.script.split(text)
        wanted = [item for item in dict.fromkeys(characters) if not item.isspace()]
        if foreign := [item for item in wanted if item not in self.script.addresses]:
            raise InputError(f"The model's script does not have: {' '.join(foreign)}")
        if not wanted:
            raise InputError("There is no character to write.")
        with self.inferring():
            drawn = to_uint8(self.pen.glyphs(self._references(references), wanted))
        by_character, blank = dict(zip(wanted, drawn)), torch.full_like(drawn[0], 255)
        return torch.stack([by_character.get(item, blank) for item in characters])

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
            face = read_faces(path, instances=False)[0]
            claimed = [item for item in script.addresses if face.claimed.issuperset(item)]
            measured = dict.fromkeys([*script.cover(among=claimed), *claimed[:MEASURED_GLYPHS]])
            characters, images = render(face, list(measured), side)
            glyphs = dict(zip(characters, torch.from_numpy(images[:, None])))
            glyphs = {character: glyphs[character] for character in script.cover(among=characters)}
        return {key: glyph for key, glyph in glyphs.items() if glyph.min() <= BLANK_ABOVE}

    def predict(self, batch: Batch, seed: int) -> Tensor:
        """The uint8 targets of the batch's episodes."""
        with self.inferring():
            return to_uint8(self.pen.episodes(batch)).cpu()

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """`l1` and `ssim` for each evaluation split, and `ssim` over all."""
        output, target = self.predict(batch, 0), to_uint8(batch["targets"]).flatten(0, 1).cpu()
        similarity = ssim(output, target)
        error = (to_float(output) - to_float(target)).abs().mean((1, 2, 3))
        scores, splits = {"ssim": similarity}, np.array(batch.get("split", []))
        for name in dict.fromkeys(splits):
            rows = np.flatnonzero(splits == name)
            scores |= {f"{name}/ssim": similarity[rows], f"{name}/l1": error[rows]}
        return scores

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Held-out episodes: the references, the drawn glyph and the true one."""
        batch = examples.first_batch(count)
        drawn = self.predict(batch, seed)[:, None]
        return torch.cat([batch["references"], drawn, batch["targets"]], 1)[:count]

    def card(self) -> Card:
        return Card(
            "image-to-image",
            f"It draws {self.side} px glyphs of a font from a few of its others.",
            'glyphs = model.write("text in its script", "references/")  # uint8, one per character',
        )

    def generate_files(
        self,
        text: list[str],
        references: Path,
        out: Path = outputs.SAMPLES,
        overwrite: bool = False,
    ) -> None:
        """Write text as one PNG file a character.

        Args:
            text: What to write.
            references: A font file, or a folder of glyphs named `<character>.png`.
        """
        glyphs = self.write(whole := " ".join(text), references)
        outputs.write_captioned(glyphs, self.script.split(whole), 1, out, "", overwrite)

"""Every glyph of a font, from a few of its others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm.auto import tqdm

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.media.font_writing import WRITABLE_FONTS, require_font_tools, write_font
from pl_gans.media.glyph_sources import FontGlyphs, glyphs_in_folder, inked, installed_font
from pl_gans.media.glyphs import FONT_SUFFIXES, read_faces, usual_face
from pl_gans.media.scripts import Script
from pl_gans.media.typesetting import set_lines, writing_sheet
from pl_gans.media.writing import write_image
from pl_gans.messages import printable, say
from pl_gans.metrics import ssim
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Task
from pl_gans.tasks.images import checked_images
from pl_gans.tasks.pens import Pen, glyphs_at_once
from pl_gans.transforms import resize, to_float, to_uint8

Glyphs = Mapping[str, Tensor]
MOST_NAMED = 40


def _named(characters: Sequence[str]) -> str:
    more = f" and {len(characters) - MOST_NAMED:,} more" if len(characters) > MOST_NAMED else ""
    return printable(" ".join(characters[:MOST_NAMED])) + more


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

    def write(
        self, text: str, references: PathLike | Glyphs, source: PathLike | Glyphs | None = None
    ) -> Tensor:
        """A uint8 glyph for each character of `text`, N x 1 x H x W, black on white.

        Args:
            text: Characters that the model can draw. White space gives blank images.
            references: A font file; a folder of `<character>.png`, which may be scans or photos;
                or uint8 1 x H x W glyphs by character. For DM-Font they must show every component
                of `text`; `script.cover()` lists few characters that show all.
            source: For LF-Font and MX-Font, a plain font that has the characters of `text`, in any
                of the same forms. By default that of training, or else an installed one.
        """
        drawn = dict(self._drawn(*self._prepare(self._wanted(text), references, source)))
        blank = torch.full((1, self.side, self.side), 255, dtype=torch.uint8)
        return torch.stack([drawn.get(item, blank) for item in self.script.split(text)])

    def _wanted(self, text: str) -> list[str]:
        wanted = [item for item in dict.fromkeys(self.script.split(text)) if not item.isspace()]
        if not wanted:
            raise InputError("There is no character to write.")
        self._require_script(wanted)
        return wanted

    def _require_script(self, characters: Collection[str], role: str = "") -> None:
        foreign = [item for item in characters if item not in self.script.addresses]
        if foreign and self.pen.uses_script:
            raise InputError(f"The model's script does not have{role}: {_named(foreign)}")

    def _prepare(
        self, wanted: list[str] | None, references: Any, source: Any
    ) -> tuple[list[str], Glyphs, Glyphs | None]:
        """Read and check all inputs. Without `wanted`, find all characters that can be drawn."""
        if source is not None and not self.pen.uses_source:
            raise InputError("This model uses no source font, so leave `source` out.")
        shown = self._glyphs(references)
        if isinstance(shown, FontGlyphs):
            shown = {item: shown[item] for item in self.pen.suggested(shown.measured)}
        self._require_script(shown, " these references")
        if not shown:
            raise InputError("The references have no glyph with any ink.")
        asked, sources = wanted or list(self.script.addresses), None
        if self.pen.uses_source:
            sources = self._usual_source(asked) if source is None else self._glyphs(source)
            if sources is None:
                raise InputError(
                    "This model needs a source font that has the characters to write, and none is "
                    "installed. Name a plain one with `source`."
                )
        with self.inferring():
            faults = self._undrawable(asked, shown, sources)
        lost = {item for characters in faults.values() for item in characters}
        lines = [f"Cannot draw {_named(characters)}: {why}" for why, characters in faults.items()]
        if lost and (wanted or len(lost) == len(asked)):
            raise InputError("\n".join(lines))
        for line in lines:
            say(line)
        return [item for item in asked if item not in lost], shown, sources

    def _undrawable(
        self, characters: list[str], shown: Glyphs, sources: Glyphs | None
    ) -> dict[str, list[str]]:
        """The characters that cannot be drawn, by the reason."""
        script, faults = self.script, {}
        if sources is not None:
            faults["the source font lacks them."] = [
                item for item in characters if item not in sources
            ]
            characters = [item for item in characters if item in sources]
        if not self.pen.uses_script:
            return {why: found for why, found in faults.items() if found}

        def with_any(parts: set[int]) -> list[str]:
            return [item for item in characters if not parts.isdisjoint(script.addresses[item])]

        def names(parts: set[int]) -> str:
            return _named([script.components[part] for part in sorted(parts)])

        needed = {part for item in characters for part in script.addresses[item]}
        unlearned = needed & self.pen.unlearned()
        faults[f"training never saw {names(unlearned)}."] = with_any(unlearned)
        missing = needed.difference(unlearned, *(script.addresses[item] for item in shown))
        if missing and self.pen.needs_cover:
            remedy = f"Glyphs of these characters would do: {_named(script.cover(missing))}"
            faults[f"the references lack {names(missing)}. {remedy}"] = with_any(missing)
        return {why: found for why, found in faults.items() if found}

    def _glyphs(self, given: PathLike | Glyphs) -> Glyphs:
        if isinstance(given, Mapping):
            return inked(
                {
                    self.script.spell(key): resize(checked_images(image[None], 1), self.side)[0]
                    for key, image in given.items()
                }
            )
        if (path := Path(given).expanduser()).is_dir():
            return glyphs_in_folder(path, self.script, self.side)
        return FontGlyphs(usual_face(path), self.script, self.side)

    def _usual_source(self, characters: list[str]) -> Glyphs | None:
        """That of training, whose place a checkpoint knows and an export does not."""
        file, number = self.data.get("source_file") or ("", 0)
        path = Path(file)
        with suppress(InputError, OSError, IndexError):  # The data may have moved or changed.
            if path.suffix.lower() in FONT_SUFFIXES and path.is_file():
                found: Glyphs = FontGlyphs(read_faces(path)[number], self.script, self.side)
            else:
                found = glyphs_in_folder(path, self.script, self.side) if file else {}
            if any(item in found for item in characters):
                say(f"The source font is {printable(file)}, as in training.")
                return found
        if not (face := installed_font(characters)):
            return None
        say(f"The source font is {printable(str(face.path))}. Name another with `source`.")
        return FontGlyphs(face, self.script, self.side)

    def _drawn(
        self, wanted: list[str], shown: Glyphs, sources: Glyphs | None
    ) -> Iterator[tuple[str, Tensor]]:
        """A few at a time, so that memory does not grow with their number."""

        def floats(glyphs: Glyphs, characters: Collection[str]) -> Tensor:
            return to_float(torch.stack([glyphs[item] for item in characters])).to(self.reference)

        def addresses(characters: Collection[str]) -> np.ndarray:
            return self.script.table(characters if self.pen.uses_script else ())

        with self.inferring():
            style = self.pen.study(floats(shown, shown), addresses(shown))
        step = glyphs_at_once(self.reference.device, self.side)
        for start in range(0, len(wanted), step):
            part = wanted[start : start + step]
            with self.inferring():
                plain = None if sources is None else floats(sources, part)
                drawn = to_uint8(self.pen.draw(style, addresses(part), plain)).cpu()
            yield from zip(part, drawn)

    def predict(self, batch: Batch, seed: int) -> Tensor:
        """The uint8 targets of the batch's episodes."""
        count, references = batch["references"].shape[:2]
        step, drawn = max(1, glyphs_at_once(self.reference.device, self.side) // references), []
        with self.inferring():
            for start in range(0, count, step):
                part = {key: value[start : start + step] for key, value in batch.items()}
                for key in part.keys() & {"references", "sources"}:
                    part[key] = to_float(part[key]).to(self.reference)
                drawn.append(to_uint8(self.pen.episodes(part)).cpu())
        return torch.cat(drawn)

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
        """Held-out episodes: the references, any source glyph, the drawn one and the true one."""
        batch = {key: value[:count] for key, value in examples.first_batch(count).items()}
        shown = [batch[key] for key in ("references", "sources") if key in batch]
        return torch.cat([*shown, self.predict(batch, seed)[:, None], batch["targets"]], 1)

    def card(self) -> Card:
        source = ', source="plain.ttf"' if self.pen.uses_source else ""
        return Card(
            "image-to-image",
            f"It draws {self.side} px glyphs of a font from a few of its others.",
            f'glyphs = model.write("text in its script", "references/"{source})'
            "  # uint8, one per character",
        )

    def generate_files(
        self,
        references: Path,
        text: list[str] | None = None,
        source: Path | None = None,
        out: Path = outputs.SAMPLES,
        family: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a font, a line of text, or one PNG file a character.

        Args:
            references: A font file, or a folder of glyphs or scans named `<character>.png`.
            text: What to write. Without it, a font gets every character that can be drawn.
            source: A plain font that has the characters, for LF-Font and MX-Font. By default that
                of training, or else an installed one.
            out: A .ttf or .otf file for a font, an image file for a line of text, or a folder.
            family: The name under which the font is installed; by default that of its file.
        """
        suffix, whole = "" if out.is_dir() else out.suffix.lower(), " ".join(text or ())
        is_font, is_line = suffix in WRITABLE_FONTS, suffix in Image.registered_extensions()
        if suffix in (*FONT_SUFFIXES, ".woff", ".woff2") and not is_font:
            raise InputError(f"A font is written as .ttf or .otf, not as {suffix}.")
        if not is_font and (text is None or family):
            raise InputError(
                "Only a font, such as --out my.ttf, takes --family or can do without --text."
            )
        outputs.refuse_existing([out] if is_font or is_line else [], overwrite)
        if is_font:
            self._write_font(whole if text else None, references, source, out, family or out.stem)
            return
        characters, glyphs = self.script.split(whole), self.write(whole, references, source)
        if is_line:
            write_image(set_lines(characters, dict(zip(characters, glyphs)), self.side), out)
            print(f"Wrote {out}.")
        else:
            outputs.write_captioned(glyphs, characters, 1, out, "", overwrite)

    def _write_font(
        self, text: str | None, references: Path, source: Path | None, out: Path, family: str
    ) -> None:
        require_font_tools()
        if out.resolve() in [path.resolve() for path in (references, source) if path]:
            raise InputError(f"Writing to {out} would replace an input. Choose another --out.")
        wanted = None if text is None else self._wanted(text)
        if wanted:  # The first letter of a ligature needs a glyph of its own too.
            bases = (item[0] for item in wanted if item[0] in self.script.addresses)
            wanted = list(dict.fromkeys([*wanted, *bases]))
        wanted, shown, sources = self._prepare(wanted, references, source)
        drawn = tqdm(self._drawn(wanted, shown, sources), "Drawing", len(wanted), False, delay=1)
        write_font(((item, glyph[0].numpy()) for item, glyph in drawn), out, family)
        print(f"Wrote {out}, the font {printable(family)!r}, with {len(wanted):,} characters.")

    def sheet_files(
        self, out: Path = Path("sheet.png"), source: Path | None = None, overwrite: bool = False
    ) -> None:
        """Print the characters to write by hand, and write a page with a box for each.

        Args:
            out: The page, as an image or a PDF file.
            source: The font of the examples. By default that of training, or an installed one.
        """
        outputs.refuse_existing([out], overwrite)
        with self.inferring():
            characters = self.pen.suggested()
        examples = self._glyphs(source) if source else self._usual_source(characters)
        if examples is None:
            say("No installed font has these characters, so the page shows only their code points.")
        write_image(writing_sheet(characters, {} if examples is None else examples), out)
        print(" ".join(characters))
        say(f"Wrote {out}. Save a picture of each filled box as <character>.png, in one folder.")

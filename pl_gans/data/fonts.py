"""The DataModule for few-shot font generation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pl_gans.data.base import BaseDataModule
from pl_gans.data.episodes import (
    Episode,
    EvaluationEpisodes,
    Font,
    ModelEpisodes,
    SlotEpisodes,
    font_set,
    plainest,
)
from pl_gans.data.font_files import DrawnFonts, FoundFont, characters_to_draw
from pl_gans.data.tables import Table
from pl_gans.data.typefaces import typefaces
from pl_gans.errors import InputError, require_at_least, require_share
from pl_gans.media.font_sets import DrawsEpisodes
from pl_gans.media.glyphs import BLANK_ABOVE, FONT_SUFFIXES, named_character
from pl_gans.media.reading import READABLE
from pl_gans.media.scanning import find_files
from pl_gans.media.scripts import Script, load_script
from pl_gans.media.store import Reading
from pl_gans.messages import listed
from pl_gans.randomness import stream
from pl_gans.transforms import ImageSize, as_size

SLOT_TARGETS, SPARE_TRIES = 2, 20


class _Usable(NamedTuple):
    """A font's glyphs of training characters and of the others, and one episode of slots."""

    found: FoundFont
    seen: Font
    unseen: Font
    spare: Episode | None


@dataclass(eq=False)
class FontDataModule(BaseDataModule):
    """Episodes from a folder of font files, or from `<font>/<character>.png`.

    A batch has "references" and "targets", each episodes x glyphs x 1 x H x W and black on white,
    and the numbers of the targets' "font" and "characters". For DM-Font, it also has the addresses
    of both as "reference_components" and "target_components". LF-Font and MX-Font draw episodes of
    their own, with "sources". Glyphs without ink are left out. `BaseDataModule` describes the other
    options.

    Args:
        batch_size: Episodes per device.
        image_size: The side of a glyph.
        script: "korean", "thai", "chinese", or a JSON file of {character: [its components]}. By
            default that of a trained model, or else "chinese" for LF-Font and MX-Font and
            "korean" for DM-Font.
        max_characters: The most characters to draw from font files; common ones come first.
        targets: The glyphs to draw in an episode; by default as many as the model's recipe has.
        held_out: The share of the typefaces, and of the characters, that training never sees.
        episodes_per_epoch: The length of an epoch.
        validation_episodes: The episodes in each of the three evaluation splits.
        by_typeface: Read every named instance of a variable font, and hold out all cuts of a
            typeface together. By default it is on, unless a run began without it.
        source: For a model that needs one, the font in `root` that shows what each character is.
            By default it is the most typical of the training fonts that have most characters.
        components: A JSON list of the components of your own `script`, which fixes their numbers.
    """

    batch_size: int = 12
    image_size: ImageSize = 128
    _: KW_ONLY
    script: str | Path | None = None
    max_characters: int = 2448
    targets: int | None = None
    held_out: float = 0.1
    episodes_per_epoch: int = 12_000
    validation_episodes: int = 256
    by_typeface: bool | None = None
    source: str | Path | None = None
    components: str | Path | None = None

    layouts = ("font-files", "glyph-folders", "mixed")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.side, other = as_size(self.image_size)
        if self.side != other:
            raise InputError(f"Glyphs are square, so image_size cannot be {self.image_size}.")
        require_at_least(1, max_characters=self.max_characters, targets=self.targets)
        require_at_least(
            1,
            episodes_per_epoch=self.episodes_per_epoch,
            validation_episodes=self.validation_episodes,
        )
        require_share(held_out=self.held_out)
        if self.components and not self.script:
            raise InputError("components needs a `script` of your own.")
        self._script: Any = self.script or "korean"
        self._by_typeface = self.by_typeface is not False
        self._model: DrawsEpisodes | None = None
        self._source: FoundFont | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None, "_source": None}

    def follow(self, trained: Mapping[str, Any]) -> None:
        before, module = (self._script, self._by_typeface, self._model), self._module()
        self._model = module if isinstance(module, DrawsEpisodes) else None
        if self.script is None and module and module.facts:
            self._script = module.facts["script"]
        elif self.script is None and self._model:
            self._script = self._model.usual_script
        if self.by_typeface is None:
            self._by_typeface = trained.get("by_typeface", not trained)
        if before != (self._script, self._by_typeface, self._model):
            self._splits = None

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        keys = "references", "targets", "sources"
        return dict.fromkeys(keys, (1, self.side, self.side))

    def read(self) -> dict[str, Any]:
        script = load_script(self._script, self.components)
        in_slots = bool(script.slots) and not self._model
        if self._module() and not self._model:
            self._check_for_slots(script)
        found = self._find(script)
        present = [item for item in script.addresses if any(item in font.places for font in found)]
        # Whatever shows a component must stay, or no glyph could teach it.
        self._unseen = self._held_out(present).difference(script.cover(among=present))
        characters = [item for item in present if item not in self._unseen]
        usable = list(self._usable(found, script, characters, in_slots))
        self.check_files(enough=bool(usable))

        named = self._named_source(usable)
        self._strangers = self._held_out_fonts(usable, named)
        trained = [font for font in usable if font.found.name not in self._strangers]
        others = [font for font in usable if font.found.name in self._strangers]
        fonts, length = [font.seen for font in trained], self.episodes_per_epoch
        self._facts = {
            "script": script.source,
            "fonts": [font.name for font in fonts],
            "characters": characters,
        }
        train: SlotEpisodes | ModelEpisodes
        if in_slots:
            spares: Any = [font.spare for font in trained]
            train = SlotEpisodes(fonts, spares, self.targets or SLOT_TARGETS, length)
            self._source = None
        else:
            number = [font.name for font in fonts].index(named) if named else plainest(fonts)
            table = font_set(fonts, script.table(characters), number)
            draw = self._model.episode_sampler(table, self.targets) if self._model else None
            train, self._source = ModelEpisodes(fonts, table, draw, length), trained[number].found
        held = self._evaluation(trained, others)
        return {"train": train, "val": held, "test": held}

    def _check_for_slots(self, script: Script) -> None:
        if not script.slots:
            raise InputError(
                "This model needs a script whose characters all have the same number of "
                "components, from 2 to 6, such as Korean. For others, use LF-Font or MX-Font."
            )
        if self.source:
            raise InputError("This model uses no source font, so leave `source` out.")

    def _usable(
        self, found: list[FoundFont], script: Script, characters: list[str], in_slots: bool
    ) -> Iterator[_Usable]:
        numbers = {character: number for number, character in enumerate(characters)}
        for item in found:
            names = np.array(list(item.places), object)
            labels = np.array([numbers.get(name, -1) for name in names], int)
            places = np.array([*item.places.values()], int)
            font = Font(item.name, item.glyphs, places, labels, script.table(names), names)
            seen, random, spare = font.only(labels >= 0), stream(0, "spare"), None
            if in_slots and len(seen.places):
                count = self.targets or SLOT_TARGETS
                tries = (seen.draw_episode(random, count) for _ in range(SPARE_TRIES))
                spare = next(filter(None, tries), None)
            if spare or (not in_slots and len(seen.places) > 1):
                yield _Usable(item, seen, font.only(labels < 0), spare)
                continue
            listing = item.path.with_suffix(".txt")
            limit = f", as {listing.name} limits them," if listing.is_file() else ""
            called = (
                f"the script {script.source!r}" if isinstance(script.source, str) else "the script"
            )
            reason = f"its {len(places)} glyphs of {called}{limit} form no episode"
            self.note_orphan(item.path, reason)

    def _named_source(self, usable: list[_Usable]) -> str | None:
        if self.source is None:
            return None
        path, fonts = self.located(self.source).resolve(), [font.found for font in usable]
        matches = [
            font.name for font in fonts if font.name == self.source or font.path.resolve() == path
        ]
        if not matches:
            raise InputError(
                f"source must be one of the fonts in {self.folder}, not {str(self.source)!r}: "
                f"{listed([font.name for font in fonts])}."
            )
        return next((name for name in matches if name.endswith(" Regular")), matches[0])

    def _held_out_fonts(self, usable: list[_Usable], source: str | None) -> list[str]:
        families = {font.found.name: font.found.family for font in usable}
        groups = typefaces(families) if self._by_typeface else {name: name for name in families}
        free = [group for group in groups.values() if not source or group != groups[source]]
        held = self._held_out(list(dict.fromkeys(free)))
        return [name for name, group in groups.items() if group in held]

    def _held_out(self, names: list[str]) -> set[str]:
        rest, part = Table(names, {}).hold_out(self.held_out, fewest=3, least=1)
        return set() if rest is part else set(part.names)

    def _evaluation(self, trained: list[_Usable], others: list[_Usable]) -> EvaluationEpisodes:
        # The source font would only have to be copied.
        trained = [font for font in trained if font.found is not self._source] or trained
        kinds = {
            "seen_font_unseen_character": [(font.seen, font.unseen) for font in trained],
            "unseen_font_seen_character": [(font.seen, font.seen) for font in others],
            "unseen_font_unseen_character": [(font.seen, font.unseen) for font in others],
        }
        options = self.validation_episodes, self._source, self._model
        held = EvaluationEpisodes(kinds, *options)
        self._holds_out = bool(len(held))
        if self._holds_out:
            return held
        # For previews. A fit does not score these.
        seen = [(font.seen, font.seen) for font in trained]
        return EvaluationEpisodes({"seen_font_seen_character": seen}, *options)

    def _find(self, script: Script) -> list[FoundFont]:
        files = find_files(self.folder, FONT_SUFFIXES)
        if self.layout is None:
            # Font packages come with specimen pictures, which are no glyphs.
            pictures = find_files(self.folder, tuple(READABLE))
            named = any(named_character(name, script) for name in pictures)
            self.found_layout = "glyph-folders" if not files else "mixed" if named else "font-files"
        found: list[FoundFont] = []
        if self.found_layout != "glyph-folders":
            found += self._from_files(files, script)
        if self.found_layout != "font-files":
            found += self._from_images(script)
        return found

    def _from_files(self, files: list[str], script: Script) -> DrawnFonts:
        if not files:
            raise InputError(f"{self.folder} has no font files: {' '.join(FONT_SUFFIXES)}.")
        wanted = characters_to_draw(script, self.max_characters)
        options = self.side, self._by_typeface, self.cache_dir, self.shows_progress
        drawn = DrawnFonts(self.folder, files, wanted, *options)
        self._entries.append(drawn.entry)
        for file, reason in drawn.broken.items():
            self.note_orphan(self.folder / file, reason)
        return drawn

    def _from_images(self, script: Script) -> Iterator[FoundFont]:
        store = self.open_images(self.folder, Reading((self.side, self.side), 1, "pad"))
        fonts: dict[str, dict[str, int]] = defaultdict(dict)
        for start in range(0, len(store), 1024):
            rows = range(start, min(start + 1024, len(store)))
            for place, darkest in zip(rows, store[rows].amin((1, 2, 3)).tolist()):
                name = store.names[place]
                if not (character := named_character(name, script)):
                    self.note_orphan(
                        self.folder / name, "not named after a character of the script"
                    )
                elif darkest <= BLANK_ABOVE:
                    fonts[Path(name).parent.as_posix()][character] = place
        for name, places in fonts.items():
            yield FoundFont(name, name, self.folder / name, 0, store, places)

    def holds_out(self, split: str) -> bool:
        return self.splits[split] is not self.splits["train"] and self._holds_out

    def count(self, split: str) -> str:
        items: Any = self.splits[split]
        if split == "train":
            glyphs = sum(len(font.places) for font in items.fonts)
            return f"{glyphs:,} glyphs of {len(items.fonts):,} fonts"
        return f"{len(items) * len(items.episodes):,} episodes"

    def remarks(self) -> list[str]:
        facts = self.facts
        script = facts["script"] if isinstance(facts["script"], str) else "your own"
        chosen = "" if self.source else ", as the most typical. Name another with `source`"
        return [
            f"Script: {script}, with {len(facts['characters']):,} characters to train on and "
            f"{len(self._unseen):,} held out.",
            f"Training fonts: {listed(facts['fonts'], 6)}.",
            f"Held-out fonts: {listed(self._strangers, 6) or 'none'}.",
            *([f"Source font: {self._source.name}{chosen}."] if self._source else []),
        ]

    def training_names(self) -> list[str]:
        return self.facts["fonts"]

    def settings(self) -> dict[str, Any]:
        _ = self.splits
        names = "episodes_per_epoch", "max_characters", "held_out"
        settings = {name: getattr(self, name) for name in names}
        settings |= {"targets": self.targets or SLOT_TARGETS, "by_typeface": self._by_typeface}
        if source := self._source:
            settings |= {
                "targets": self.targets,
                "source": source.name,
                "source_file": [str(source.path.absolute()), source.face],
            }
        return settings

    def state_dict(self) -> dict[str, Any]:
        """Without the source font's path, since the data may move."""
        return {key: value for key, value in super().state_dict().items() if key != "source_file"}

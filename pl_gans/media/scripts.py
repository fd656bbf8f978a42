"""Scripts whose characters are made of components: one in each slot, or a list of any length."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pl_gans.errors import InputError, require_choice
from pl_gans.files import PathLike, read_json

BUILT_IN = ("korean", "thai", "chinese")
# Fills the rows of a table whose characters have different numbers of components.
PADDING = -1
MOST_COMPONENTS = 10_000


def _letters(*ranges: tuple[int, int]) -> list[str]:
    return [chr(code) for first, last in ranges for code in range(first, last + 1)]


_KOREAN = (
    _letters((0x1100, 0x1112)),
    _letters((0x1161, 0x1175)),
    ["", *_letters((0x11A8, 0x11C2))],
)
_THAI = (
    _letters((0xE01, 0xE23), (0xE25, 0xE25), (0xE27, 0xE2E)),
    [*_letters((0xE31, 0xE31), (0xE33, 0xE37)), ""],
    [*_letters((0xE47, 0xE4E)), ""],
    [*_letters((0xE38, 0xE3A)), ""],
)
_THAI_CLUSTER = re.compile("(?s).[\u0e31\u0e33-\u0e3a\u0e47-\u0e4e]*")


class Script:
    """Gives each character the addresses, or numbers, of its components.

    Attributes:
        source: A built-in script's name, or plain values from which `load_script` builds it again.
        addresses: By character, with the common characters first.
        components: A name for each address.
        slots: The number of components in every character, whose addresses then count on from slot
            to slot; or `None` where a character is a list of any length, with repeats.
        common: The characters that nearly every font of the script has.
    """

    def __init__(
        self,
        source: Any,
        addresses: dict[str, tuple[int, ...]],
        components: list[str],
        slots: int | None = None,
        common: int | None = None,
    ) -> None:
        self.source, self.addresses, self.components = source, addresses, components
        self.slots, self.common = slots, list(addresses)[:common]

    def spell(self, character: str) -> str:
        """The form under which a character is listed, however it was typed or saved."""
        character = unicodedata.normalize("NFC", character)
        if self.source == "thai":
            order = {mark: place for place, slot in enumerate((3, 1, 2)) for mark in _THAI[slot]}
            return "".join(sorted(character, key=lambda mark: order.get(mark, -1)))
        return character

    def split(self, text: str) -> list[str]:
        """The characters of `text`, each of which may be several code points."""
        text = unicodedata.normalize("NFC", text)
        if self.source == "thai":
            return list(map(self.spell, _THAI_CLUSTER.findall(text)))
        long = sorted((key for key in self.addresses if len(key) > 1), key=len, reverse=True)
        return re.findall("|".join([*map(re.escape, long), "(?s:.)"]), text)

    def table(self, characters: Iterable[str]) -> np.ndarray:
        """N x `slots` addresses, or N x the longest list, filled with `PADDING`."""
        rows = [self.addresses[item] for item in characters]
        length = self.slots or max(map(len, rows), default=1)
        padded = [row + (PADDING,) * (length - len(row)) for row in rows]
        return np.array(padded, int).reshape(-1, length)

    def cover(
        self, wanted: Iterable[int] | None = None, among: Collection[str] | None = None
    ) -> list[str]:
        """Few characters that hold all `wanted` components (by default all) that `among` has."""
        characters = list(self.addresses if among is None else among)
        # The extra place is that of `PADDING`.
        missing, chosen = np.zeros(len(self.components) + 1, bool), []
        missing[slice(-1) if wanted is None else list(wanted)] = True
        # Of lists, the longest are rare characters, which fonts lack and nobody wants to write.
        common = set(self.common)
        usual = [item for item in characters if item in common and len(self.addresses[item]) <= 4]
        for group in [characters] if self.slots else [usual, characters]:
            table = np.sort(self.table(group), 1)
            table[:, 1:][table[:, 1:] == table[:, :-1]] = PADDING
            while (gains := missing[table].sum(1)).any():
                chosen.append(group[gains.argmax()])
                missing[table[gains.argmax()]] = False
        return chosen


def _slotted(
    source: Any,
    parts: Mapping[str, Sequence[str]],
    slots: Sequence[Sequence[str]],
    common: int | None = None,
) -> Script:
    pairs = [(slot, part) for slot, members in enumerate(slots) for part in members]
    places = {pair: address for address, pair in enumerate(pairs)}
    addresses = {key: tuple(map(places.__getitem__, enumerate(row))) for key, row in parts.items()}
    names = [f"{part or 'none'} (slot {slot + 1})" for slot, part in pairs]
    return Script(source, addresses, names, len(slots), common)


def _listed(
    parts: Mapping[str, Sequence[str]], names: list[str], common: int | None = None
) -> Script:
    places = {name: address for address, name in enumerate(names)}
    if unknown := sorted({part for row in parts.values() for part in row} - places.keys()):
        raise InputError(f"the list of components lacks {' '.join(unknown[:20])}.")
    addresses = {key: tuple(places[part] for part in row) for key, row in parts.items()}
    return Script({"components": names, "characters": parts}, addresses, names, None, common)


def _chinese() -> Script:
    lines = files("pl_gans.media").joinpath("tables/chinese.txt").read_text("utf-8").splitlines()
    parts = {line[0]: line.split()[1:] for line in lines if not line.startswith("#")}
    # The first level of GB 2312 has the 3,755 characters of everyday use.
    common = {key for key in parts if b"\xb0" <= key.encode("gb2312", "ignore") < b"\xd8"}
    ordered = {key: parts[key] for key in sorted(parts, key=lambda key: key not in common)}
    script = _listed(ordered, sorted({part for row in parts.values() for part in row}), len(common))
    script.source = "chinese"
    return script


@cache
def _built_in(name: str) -> Script:
    if name == "chinese":
        return _chinese()
    if name == "thai":
        return _slotted(
            name,
            {c + low + up + top: (c, up, top, low) for c, up, top, low in product(*_THAI)},
            _THAI,
        )
    parts = {unicodedata.normalize("NFC", "".join(jamo)): jamo for jamo in product(*_KOREAN)}
    # Many fonts have only the 2,350 syllables of KS X 1001, which EUC-KR writes in two bytes.
    common_first = sorted(parts, key=lambda character: len(character.encode("euc_kr")))
    return _slotted(name, {key: parts[key] for key in common_first}, _KOREAN, 2350)


def _rows(found: Any) -> dict[str, list[str]]:
    """A user's map, with characters as its keys and the names of components in its lists."""
    if not isinstance(found, Mapping) or not found:
        raise InputError(
            'it must map characters to lists of components, as in {"明": ["日", "月"]}.'
        )
    coded, parts = all(re.fullmatch(r"(?i)[0-9a-f]{4,5}", key) for key in found), {}
    for key, row in found.items():
        is_list = isinstance(row, list | tuple) and row
        if not (key and is_list and all(isinstance(part, str | int | None) for part in row)):
            raise InputError(f"the entry {key!r} is not a character with a list of components.")
        character = unicodedata.normalize("NFC", chr(int(key, 16)) if coded else key)
        # A compatibility ideograph becomes its usual form, whose own entry counts.
        if character not in parts or character == (chr(int(key, 16)) if coded else key):
            parts[character] = ["" if part is None else str(part) for part in row]
    return parts


def _from_map(found: Any, components: Any) -> Script:
    if isinstance(found, Mapping) and isinstance(found.get("characters"), Mapping):
        found, components = found["characters"], found.get("components")
    parts = _rows(found)
    used = {part for row in parts.values() for part in row}
    if components is not None:
        if not isinstance(components, list):
            raise InputError('its components must be a JSON list, as in ["日", "月"].')
        return _listed(parts, list(map(str, components)))
    lengths = set(map(len, parts.values()))
    if len(lengths) == 1 and 2 <= min(lengths) <= 6:
        return _slotted(parts, parts, [sorted(set(slot)) for slot in zip(*parts.values())])
    if all(part.isascii() and part.isdecimal() for part in used):
        if (last := max(map(int, used))) >= MOST_COMPONENTS:
            raise InputError(f"its components must be numbered below {MOST_COMPONENTS:,}.")
        return _listed(parts, list(map(str, range(last + 1))))
    return _listed(parts, sorted(used))


def load_script(source: PathLike | Mapping[str, Any], components: PathLike | None = None) -> Script:
    """A built-in script, or a map or JSON file from characters to lists of components.

    Lists that all have one length, from 2 to 6, are read as slots, unless `components` is given.

    Args:
        source: "korean", "thai" or "chinese"; or as in `{"明": ["日", "月"]}`; or with hexadecimal
            code points and numbered components, as in `{"660E": [71, 73]}`.
        components: A JSON list of the components' names, which fixes their numbering.
    """
    if isinstance(source, str) and source.lower() in BUILT_IN:
        if components:
            raise InputError(f"components does not apply to the built-in script {source!r}.")
        return _built_in(source.lower())
    found, name = source, "The script"
    if not isinstance(source, Mapping):
        if not (path := Path(source).expanduser()).is_file():
            raise InputError(
                f"script must be 'korean', 'thai', 'chinese' or a JSON file, not {str(source)!r}."
            )
        found, name = read_json(path), str(path)
    names = read_json(Path(components).expanduser()) if components else None
    try:
        return _from_map(found, names)
    except InputError as error:
        raise InputError(f"{name} cannot be used: {error}") from None


def saved_script(source: Any) -> Script:
    """From a model's facts, whose word is never taken as a path."""
    if not isinstance(source, Mapping):
        require_choice("script", source, BUILT_IN)
    return load_script(source)


def covering_characters(script: PathLike = "korean") -> list[str]:
    """Few characters whose glyphs show every component of a script: 28 Korean or 44 Thai ones."""
    return load_script(script).cover()

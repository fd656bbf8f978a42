"""Scripts whose characters are made of a fixed number of components."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pl_gans.errors import InputError
from pl_gans.files import PathLike, read_text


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
    """Gives each character an address in every slot. Addresses count on from slot to slot.

    Attributes:
        source: "korean", "thai", or the map from each character to its components.
        addresses: By character, with the common characters first.
        components: A name for each address.
        slots: The number of components in a character.
    """

    def __init__(
        self, source: Any, parts: Mapping[str, Sequence[str]], slots: Sequence[Sequence[str]]
    ) -> None:
        self.source, self.slots = source, len(slots)
        pairs = [(slot, part) for slot, members in enumerate(slots) for part in members]
        places = {pair: address for address, pair in enumerate(pairs)}
        self.components = [f"{part or 'none'} (slot {slot + 1})" for slot, part in pairs]
        self.addresses = {
            character: tuple(map(places.__getitem__, enumerate(members)))
            for character, members in parts.items()
        }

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
        """N x `slots` addresses."""
        return np.array([self.addresses[item] for item in characters], int).reshape(-1, self.slots)

    def cover(
        self, wanted: Iterable[int] | None = None, among: Collection[str] | None = None
    ) -> list[str]:
        """Few characters that hold all `wanted` components (by default all) that `among` has."""
        characters = list(self.addresses if among is None else among)
        table, missing, chosen = self.table(characters), np.zeros(len(self.components), bool), []
        missing[slice(None) if wanted is None else list(wanted)] = True
        while (gains := missing[table].sum(1)).any():
            chosen.append(characters[gains.argmax()])
            missing[table[gains.argmax()]] = False
        return chosen


@cache
def _built_in(name: str) -> Script:
    if name == "thai":
        return Script(
            name,
            {c + low + up + top: (c, up, top, low) for c, up, top, low in product(*_THAI)},
            _THAI,
        )
    parts = {unicodedata.normalize("NFC", "".join(jamo)): jamo for jamo in product(*_KOREAN)}
    # Many fonts have only the 2,350 syllables of KS X 1001, which EUC-KR writes in two bytes.
    common_first = sorted(parts, key=lambda character: len(character.encode("euc_kr")))
    return Script(name, {character: parts[character] for character in common_first}, _KOREAN)


def load_script(source: PathLike | Mapping[str, Sequence[Any]]) -> Script:
    """From "korean", "thai", or a map or JSON file of {character: [a component per slot]}."""
    if isinstance(source, str) and source.lower() in ("korean", "thai"):
        return _built_in(source.lower())
    found: Any = source
    if not isinstance(source, Mapping):
        if not (path := Path(source).expanduser()).is_file():
            raise InputError(
                f"script must be 'korean', 'thai' or a JSON file, not {str(source)!r}."
            )
        try:
            found = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
    rows = found.values() if isinstance(found, Mapping) else [None]
    lengths = {len(row) if isinstance(row, list | tuple) else 0 for row in rows}
    if len(lengths) != 1 or not 2 <= min(lengths) <= 6 or "" in found:
        raise InputError(
            "A script's map must give every character a list of the same number of components, "
            'from 2 to 6, as in {"가": ["ㄱ", "ㅏ"], "너": ["ㄴ", "ㅓ"]}.'
        )
    parts = {
        unicodedata.normalize("NFC", key): ["" if part is None else str(part) for part in row]
        for key, row in found.items()
    }
    return Script(parts, parts, [sorted(set(slot)) for slot in zip(*parts.values())])


def covering_characters(script: PathLike = "korean") -> list[str]:
    """Few characters whose glyphs show every component of a script: 28 Korean or 44 Thai ones."""
    return load_script(script).cover()

"""Matches files by name: with those of another folder, or with the entries of a list."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from pl_gans.data.names import name_key, stem_key
from pl_gans.data.tables import Column, Table
from pl_gans.errors import InputError
from pl_gans.media.store import ImageStore


class NameIndex:
    """Finds relative paths by entries that may lack the extension or have more or fewer folders."""

    def __init__(self, names: Iterable[str]) -> None:
        self._known: dict[str, list[str]] = defaultdict(list)
        self._whole: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for key in {name_key(name).casefold(), stem_key(name).casefold()}:
                self._whole[key].append(name)
                for ending in _endings(key):
                    self._known[ending].append(name)

    def matches(self, entry: str) -> list[str]:
        """The paths that end with `entry`, or with which it ends."""
        entry = name_key(entry)
        whole, *shorter = _endings(entry.casefold())
        found = self._known.get(whole) or next(filter(None, map(self._whole.get, shorter)), [])
        exact = [name for name in found if entry in (name_key(name), stem_key(name))]
        return exact or found

    def find(self, entry: str) -> str | None:
        if len(found := self.matches(entry)) > 1:
            raise InputError(f"{entry} could be {found[0]} or {found[1]}. Name its folder too.")
        return found[0] if found else None


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def pair_up(
    stores: dict[str, ImageStore],
    note_orphan: Callable[[Path, str], None],
    key: Callable[[str], str] = stem_key,
) -> Table:
    """A table with a column for each of two stores, and a row for each name that both have."""
    places = [_by_key(store.root, store.names, key) for store in stores.values()]
    first, second = stores.values()
    for store, other, theirs in ((first, second, places[1]), (second, first, places[0])):
        known = {*theirs, *map(key, other.broken)}
        for name in store.names:
            if key(name) not in known:
                note_orphan(store.root / name, f"no file of this name in {other.root}")
    names = sorted(places[0].keys() & places[1].keys())
    rows = [np.array([place[name] for name in names], int) for place in places]
    return Table(names, dict(zip(stores, map(Column, stores.values(), rows))))


def _by_key(root: Path, names: Sequence[str], key: Callable[[str], str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for index, name in enumerate(names):
        if (earlier := places.setdefault(key(name), index)) != index:
            raise InputError(
                f"{names[earlier]} and {name} in {root} would match the same partner. Keep one."
            )
    return places

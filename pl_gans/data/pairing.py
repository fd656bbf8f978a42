"""Matches the files of two folders by name."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pl_gans.data.layouts import stem_key
from pl_gans.data.tables import Column, Table
from pl_gans.errors import InputError
from pl_gans.media.store import ImageStore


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

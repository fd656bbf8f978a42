"""Finds out what a folder's pixel values mean, and refuses a set that would come out flat."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pl_gans.errors import InputError
from pl_gans.media.bands import Form, depth_and_bands, read_bands
from pl_gans.media.reading import UnreadableImageError, form_of
from pl_gans.media.scanning import Picture, spread_sample
from pl_gans.media.store import ImageStore
from pl_gans.transforms import to_float

# As a share of all values. Twelve bits of sixteen are a sixteenth.
FLAT_BELOW = 1 / 8


def common_form(folder: Path, pictures: list[Picture], channels: int, labels: bool) -> Form | None:
    """How these files hold their bands, or `None` if 8 bits hold all that they have."""
    for path in (folder / item.name for item in spread_sample(pictures)):
        with suppress(UnreadableImageError, FileNotFoundError):  # All are named together, later.
            form = form_of(path, channels)
            if form and not (
                labels and channels in (1, 3) and _are_small_numbers(read_bands(path, channels)[0])
            ):
                return form
    return None


def _are_small_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" and 0 <= values.min() <= values.max() <= 255


def refuse_flat(store: ImageStore) -> None:
    """For deep files whose values fill only a sliver of their type's range."""
    if store.reading.nearest or store.reading.value_range or not len(store):
        return
    rows = spread_sample(range(len(store)))
    if not all(depth_and_bands(store.root / store.names[row])[0] for row in rows):
        return
    extremes = [
        to_float(store[[row]]).aminmax() for row in range(0, len(store), 1 + len(store) // 64)
    ]
    low, high = min(part.min for part in extremes), max(part.max for part in extremes)
    if (high - low) / 2 > FLAT_BELOW or (high == low and high > 2 * FLAT_BELOW - 1):
        return
    values, _ = read_bands(store.root / store.names[0], None)
    raise InputError(
        f"The images in {store.root} would be nearly flat: their {values.dtype} values use a small "
        f"part of the range, as from {values.min():g} to {values.max():g} in {store.names[0]}. Say "
        "which values stand for black and white, as in value_range=[0, 4095] for 12 bits."
    )

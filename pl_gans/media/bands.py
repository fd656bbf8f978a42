"""Images that are measurements: any number of bands at any depth, in TIFF, PNG or .npy files."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import ExifTags, Image
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike, replacing

ValueRange = tuple[float, float]
# How a file holds its bands: its "suffix", its "dtype", and whether they come "first".
Form = dict[str, Any]
ARRAY, TIFF = ".npy", (".tif", ".tiff")
_FULL_RANGE = {"bool": (0, 1), "uint8": (0, 255), "uint16": (0, 65535)}
_PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_VIEWED = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
MOST_VALUES = 2**31


def check_value_range(value_range: ValueRange | None) -> None:
    if value_range is not None and not (len(value_range) == 2 and value_range[0] < value_range[1]):
        raise InputError(f"value_range must be [lowest, highest], not {value_range!r}.")


def depth_and_bands(path: PathLike) -> tuple[bool, bool]:
    """From a file's header: whether it has over 8 bits, and whether it has bands beyond colours.

    Files that only a viewer reads rightly, with a palette, a rotation or a profile, have neither.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ARRAY:
        return True, True
    with open(path, "rb") as file:
        start = file.read(26)
        if start.startswith(b"\x89PNG"):
            return start[24:26] in (b"\x10\x00", b"\x10\x02"), False
        if start[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            return False, False
        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            page, tags = tiff.pages.first, tiff.pages.first.tags
            if page.photometric not in _VIEWED:
                return False, False
            # tifffile itself marks a fourth band as alpha, unless it is told otherwise.
            extras = [kind for kind in page.extrasamples if kind not in _ALPHA]
            stacked = tiff.series[0].kind in ("shaped", "imagej", "ome") and len(tiff.series[0]) > 1
            banded = bool(extras) or page.samplesperpixel > 4 or stacked
            viewed = "InterColorProfile" in tags or tags.valueof(ExifTags.Base.Orientation, 1) != 1
            return page.bitspersample in (16, 32, 64) and not viewed, banded


def read_bands(path: PathLike, channels: int | None) -> tuple[np.ndarray, Form]:
    """C x H x W values as they are stored. One band may stand for three; none is ever dropped."""
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        if suffix == ARRAY:
            values = np.load(path, mmap_mode="r")
        elif file.read(4) == b"\x89PNG":
            from torchvision.io import decode_png, read_file

            values, suffix = decode_png(read_file(str(path))).permute(1, 2, 0).numpy(), ".png"
        else:
            file.seek(0)
            values, suffix = _read_tiff(file), suffix if suffix in TIFF else TIFF[0]
    if (
        values.ndim not in (2, 3)
        or values.dtype.kind not in "buif"
        or not 0 < values.size <= MOST_VALUES
    ):
        raise ValueError(f"it holds {values.dtype} of shape {values.shape}, which is no image")
    values = np.atleast_3d(values)
    channels = channels or min(values.shape[::2])
    first = values.shape[2] not in (channels, 1) and values.shape[0] in (channels, 1)
    values = values if first else values.transpose(2, 0, 1)
    if len(values) != channels and (len(values), channels) != (1, 3):
        raise BandCountError(
            f"it has {min(values.shape)} band(s), where channels={channels}. Give channels or "
            f"input_channels={min(values.shape)}"
        )
    return values, {"suffix": suffix, "dtype": values.dtype.name, "first": first}


class BandCountError(ValueError):
    """A file with another number of bands than was asked for."""


def _read_tiff(file: Any) -> np.ndarray:
    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        # The pages of an ordinary file are frames, of which the first is read.
        source = series if series.kind in ("shaped", "imagej", "ome") else tiff.pages.first
        if source.size > MOST_VALUES:
            raise ValueError(f"it has over {MOST_VALUES:,} values")
        if tiff.pages.first.compression in tifffile.TIFF.DECOMPRESSORS:
            return source.asarray()
        if tiff.pages.first.samplesperpixel > 1:
            raise ValueError("its compression needs another package: pip install imagecodecs")
    file.seek(0)
    return np.asarray(Image.open(file))


def _range_of(dtype: str, value_range: ValueRange | None) -> ValueRange:
    return value_range or _FULL_RANGE.get(dtype, (0, 1))


def scaled(values: np.ndarray, value_range: ValueRange | None) -> Tensor:
    """float32 in [-1, 1]. Values beyond a given `value_range` are clipped to it."""
    low, high = _range_of(values.dtype.name, value_range)
    floats = torch.from_numpy(values.astype(np.float32))
    if not floats.isfinite().all():
        raise ValueError("some of its values are not finite")
    known = value_range or values.dtype.name in _FULL_RANGE
    if not known and (values.dtype.kind != "f" or floats.min() < 0 or floats.max() > 1):
        raise ValueError(
            f"its {values.dtype} values span [{floats.min():g}, {floats.max():g}], so their scale "
            "is unknown. Say what the lowest and highest stand for with value_range"
        )
    return floats.sub_(low).mul_(2 / (high - low)).sub_(1).clamp_(-1, 1)


def write_bands(image: Tensor, path: Path, form: Form, value_range: ValueRange | None) -> None:
    """Write C x H x W floats in [-1, 1] in the units and the form that `read_bands` found."""
    kind = np.dtype(form["dtype"])
    low, high = _range_of(kind.name, value_range)
    values = ((image.double().clamp(-1, 1) + 1) * ((high - low) / 2) + low).numpy()
    values = (values if kind.kind == "f" else values.round()).astype(kind)
    values = (
        values[0] if len(values) == 1 else values if form["first"] else values.transpose(1, 2, 0)
    )
    with replacing(path) as file:
        if path.suffix == ARRAY:
            np.save(file, values)
        elif path.suffix == ".png":
            Image.fromarray(values).save(file, "PNG")
        else:
            planes = None if values.ndim == 2 else "separate" if form["first"] else "contig"
            colors = "rgb" if len(image) == 3 else "minisblack"
            tifffile.imwrite(file, values, photometric=colors, planarconfig=planes)


def suffix_for(form: Form, channels: int) -> str:
    """Pillow writes 16-bit PNG files only in grey."""
    suffix = form["suffix"] if form["suffix"] in (ARRAY, ".png", *TIFF) else TIFF[0]
    return TIFF[0] if suffix == ".png" and channels > 1 else suffix

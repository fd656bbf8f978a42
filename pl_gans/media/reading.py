"""The one image reader: any ordinary file, as a viewer shows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from pl_gans.errors import InputError, is_system_error, require_choice
from pl_gans.files import PathLike
from pl_gans.media.bands import (
    BandCountError,
    Form,
    ValueRange,
    depth_and_bands,
    read_bands,
    scaled,
)
from pl_gans.media.decoding import Box, Fit, Half, decode, opened
from pl_gans.transforms import ImageSize, as_size, center_crop, resize, to_float, to_uint8

Color = tuple[int, int, int]

WHITE = (255, 255, 255)
PIXEL_LIMIT = 250_000_000
# fmt: off
READABLE = frozenset({
    ".apng", ".avif", ".bmp", ".dds", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg",
    ".jpf", ".jpg", ".jpx", ".mpo", ".pbm", ".pcx", ".pgm", ".pjpeg", ".png", ".pnm", ".ppm",
    ".qoi", ".tga", ".tif", ".tiff", ".webp",
})
# Reported by name. Pillow would open some of the raw formats, but only as their thumbnails.
UNREADABLE = frozenset({
    ".3fr", ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".eps", ".exr", ".fits", ".hdr", ".heic",
    ".heif", ".hif", ".icns", ".ico", ".jxl", ".jxr", ".nef", ".nrw", ".orf", ".pef", ".psd",
    ".raf", ".raw", ".rw2", ".srw", ".svg", ".xcf",
})
# fmt: on


class UnreadableImageError(InputError):
    """A file that cannot be used as an image, and why."""

    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def read_image(
    path: PathLike,
    channels: int = 3,
    size: ImageSize | None = None,
    fit: Fit = "crop",
    background: Color = WHITE,
    half: Half | None = None,
    nearest: bool = False,
    box: Box | None = None,
    value_range: ValueRange | None = None,
    to_srgb: bool = True,
    repeat_edges: bool = False,
) -> Tensor:
    """Read a file as uint8, `channels` x H x W: upright, in sRGB, 16-bit values scaled down.

    Args:
        path: The file. Animations and multi-page files give their first frame.
        channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        size: Resize to this, with an antialiased bicubic filter. `None` keeps the file's size.
        fit: How another aspect ratio meets `size`: "crop" the centre, "pad" or "stretch".
        background: What shows through transparency and fills padding, below 4 channels.
        half: Read only this half of a side-by-side pair.
        nearest: The file is a map of classes. They are never blended, merged or scaled down, and
            with one channel, a palette's indices are the classes.
        box: Read only this (left, top, right, bottom), as far as it lies within the image.
        value_range: The values of a file of over 8 bits that stand for black and white.
        to_srgb: Apply the file's colour profile.
        repeat_edges: Pad with the outermost pixels, which adds no class to a label map.

    Raises:
        UnreadableImageError: If the file is damaged, in another format or over `PIXEL_LIMIT`.
    """
    check_reading(channels, fit)
    target = None if size is None else as_size(size)[::-1]
    with _naming_faults(path):
        deep, banded = depth_and_bands(path)
        if banded or (deep and (value_range or nearest)):
            values, _ = _bands_or_picture(path, channels, banded)
            if nearest and not value_range and values is not None:
                if values.dtype.kind == "f" or not 0 <= values.min() <= values.max() <= 255:
                    raise ValueError("its classes are not whole numbers from 0 to 255")
                values = values.astype(np.uint8)
            if values is not None:
                floats = scaled(values, value_range).expand(channels, -1, -1)
                return to_uint8(
                    _fitted(
                        floats, size, fit, None if repeat_edges else background, half, nearest, box
                    )
                )
        with opened(path) as file:
            if file.width * file.height > PIXEL_LIMIT:
                raise ValueError(f"{file.width}x{file.height} is over {PIXEL_LIMIT:,} pixels")
            if nearest and channels == 1:
                _keep_classes_apart(file)
            if nearest or not to_srgb:
                file.info.pop("icc_profile", None)
            image = decode(file, target, fit, half, nearest, box)
    if target and image.size != target and repeat_edges:
        rooms = [side - part for side, part in zip(target, image.size)][::-1]
        pads = [(round(room / 2), room - round(room / 2)) for room in rooms]
        image = Image.fromarray(np.pad(np.asarray(image.convert("RGBA")), [*pads, (0, 0)], "edge"))
    elif target and image.size != target:
        canvas = Image.new("RGBA", target)
        corner = (round((side - part) / 2) for side, part in zip(target, image.size))
        canvas.paste(image.convert("RGBA"), tuple(corner))  # type: ignore[arg-type]
        image = canvas
    if channels < 4 and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, tuple(background)), image)
    pixels = np.array(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def read_values(
    path: PathLike,
    channels: int,
    size: ImageSize | None = None,
    fit: Fit = "crop",
    background: Color = WHITE,
    half: Half | None = None,
    nearest: bool = False,
    box: Box | None = None,
    value_range: ValueRange | None = None,
    repeat_edges: bool = False,
) -> Tensor:
    """`read_image` at full depth and for any number of bands: float32 in [-1, 1]."""
    with _naming_faults(path):
        deep, banded = depth_and_bands(path)
        banded |= channels not in (1, 3, 4)
        values = _bands_or_picture(path, channels, banded)[0] if deep or banded else None
        if values is not None:
            floats = scaled(values, value_range).expand(channels, -1, -1)
            return _fitted(
                floats, size, fit, None if repeat_edges else background, half, nearest, box
            )
    options = size, fit, background, half, nearest, box
    return to_float(read_image(path, channels, *options, repeat_edges=repeat_edges))


def form_of(path: PathLike, channels: int) -> Form | None:
    """How a file holds its bands. `None` is an ordinary picture, which `read_image` reads whole."""
    with _naming_faults(path):
        deep, banded = depth_and_bands(path)
        banded |= channels not in (1, 3, 4)
        return _bands_or_picture(path, channels, banded)[1] if deep or banded else None


def _bands_or_picture(
    path: PathLike, channels: int, banded: bool
) -> tuple[np.ndarray | None, Form | None]:
    """Nothing for a deep picture with other channels than were asked for: Pillow converts those."""
    try:
        return read_bands(path, channels)
    except BandCountError:
        if banded:
            raise
        return None, None


def _fitted(
    values: Tensor,
    size: ImageSize | None,
    fit: Fit,
    background: Color | None,
    half: Half | None,
    nearest: bool,
    box: Box | None,
) -> Tensor:
    """For floats, which Pillow cannot hold with several bands: the geometry of `decode`."""
    if box:
        values = values[:, max(0, box[1]) : box[3], max(0, box[0]) : box[2]]
    if half:
        side = values.shape[2] // 2
        values = values[:, :, :side] if half == "left" else values[:, :, -side:]
    if size is None:
        return values.contiguous()
    (height, width), (rows, columns), images = as_size(size), values.shape[1:], values[None]
    factors, inside = (height / rows, width / columns), (height, width)
    if fit == "crop":
        images = center_crop(
            images, (max(1, round(height / max(factors))), max(1, round(width / max(factors))))
        )
    elif fit == "pad":
        inside = max(1, round(rows * min(factors))), max(1, round(columns * min(factors)))
    top, left = round((height - inside[0]) / 2), round((width - inside[1]) / 2)
    pads = left, width - inside[1] - left, top, height - inside[0] - top
    resized = resize(images, inside, "nearest" if nearest else "bicubic").clamp(-1, 1)
    if background is None:
        return F.pad(resized, pads, "replicate")[0]
    return F.pad(resized, pads, value=sum(background) / 382.5 - 1)[0]


@contextmanager
def _naming_faults(path: PathLike) -> Iterator[None]:
    if (suffix := Path(path).suffix.lower()) in UNREADABLE:
        raise UnreadableImageError(path, f"{suffix} files cannot be read; convert to PNG or JPEG")
    try:
        yield
    except UnidentifiedImageError:
        raise UnreadableImageError(path, "not an image in a format that can be read") from None
    except Exception as error:  # The decoders raise many types for damaged bytes.
        if isinstance(error, FileNotFoundError) or is_system_error(error):
            raise
        raise UnreadableImageError(path, str(error) or type(error).__name__) from error


def _keep_classes_apart(file: Image.Image) -> None:
    """Two colours may have one grey value. A palette's indices cannot collide."""
    if file.mode == "P":
        file.load()
        file.info.pop("transparency", None)
        file.putpalette([level for level in range(256) for _ in range(3)])
    elif file.mode in ("RGB", "RGBA"):
        colors, greys = (file.convert(mode).getcolors() or () for mode in ("RGB", "L"))
        if len(colors) > len(greys):
            raise ValueError("some of its colours have one grey value, so it needs 3 channels")


def has_transparency(path: PathLike) -> bool:
    with _naming_faults(path), opened(path) as file:
        return file.has_transparency_data


def color_profile(path: PathLike) -> bytes | None:
    """The file's ICC profile, if it is one for RGB."""
    with _naming_faults(path), opened(path) as file:
        profile = file.info.get("icc_profile")
        return profile if profile and profile[16:20] == b"RGB " else None


def image_size(path: PathLike) -> tuple[int, int]:
    """A file's (height, width) as it is shown, from its header where it has one."""
    with _naming_faults(path):
        if depth_and_bands(path)[1]:
            return read_bands(path, None)[0].shape[1:]
        with opened(path) as file:
            orientation = (
                1 if file.format == "PNG" else file.getexif().get(ExifTags.Base.Orientation, 1)
            )
            turned = orientation in range(5, 9)
            return file.size if turned and file.format != "TIFF" else file.size[::-1]


def is_image(path: PathLike) -> bool:
    """Whether the file begins like an image that can be read."""
    try:
        with opened(path):
            return True
    except Exception as error:
        if is_system_error(error):
            raise
        return False


def check_reading(channels: int, fit: str) -> None:
    """Refuse options that `read_image` does not know."""
    require_choice("channels", channels, (1, 3, 4))
    require_choice("fit", fit, ("crop", "pad", "stretch"))

"""Decodes an ordinary picture with Pillow, as a viewer shows it."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from pl_gans.files import PathLike

Fit = Literal["crop", "pad", "stretch"]
Half = Literal["left", "right"]
Box = tuple[int, int, int, int]

# fmt: off
_FORMATS = (
    "JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM", "DDS", "DIB", "PCX",
    "QOI", "TGA",
)
# fmt: on
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def opened(path: PathLike) -> Iterator[Image.Image]:
    # Given a path, Pillow maps uncompressed TIFFs into memory and scrambles the rotated ones.
    with _OWN_LIMIT.in_force(), open(path, "rb") as raw, Image.open(raw, formats=_FORMATS) as file:
        yield file


def decode(
    file: Image.Image,
    target: tuple[int, int] | None,
    fit: Fit,
    half: Half | None,
    nearest: bool,
    box: Box | None,
) -> Image.Image:
    """An L, RGB or RGBA image of the `target` (width, height), or within it for "pad"."""
    if target and not (nearest or box):
        # JPEG can skip detail while decoding. Twice the need leaves the filter room to work.
        file.draft(None, ((4 if half else 2) * max(target),) * 2)
    profile = file.info.get("icc_profile")
    _scale_transparent_color(file)
    file.load()
    image = _to_eight_bits(file)
    # Viewers shrug off damaged metadata; `ImageOps.exif_transpose` rewrites it all, and fails.
    with suppress(Exception):
        image = image.transpose(_UPRIGHT[file.getexif()[ExifTags.Base.Orientation]])
    if box:
        image = image.crop((max(0, box[0]), max(0, box[1]), *map(min, box[2:], image.size)))  # type: ignore[arg-type]
    if half:
        left = 0 if half == "left" else image.width - image.width // 2
        image = image.crop((left, 0, left + image.width // 2, image.height))
    method = Image.Resampling.NEAREST if nearest else Image.Resampling.BICUBIC
    if target and fit == "crop":
        image = ImageOps.fit(image, target, method)
    elif target:
        scale = min(target[0] / image.width, target[1] / image.height)
        inside = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(inside if fit == "pad" else target, method)
    if profile and (to_srgb := _profile_transform(profile, image.mode)):
        return to_srgb.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


def _scale_transparent_color(file: Image.Image) -> None:
    """Pillow brings PNG pixels to 8 bits, but leaves the transparent colour at the file's depth."""
    key = file.info.get("transparency")
    if file.format != "PNG" or key is None:
        return
    stored_as = file.png.im_rawmode  # type: ignore[attr-defined]
    if stored_as == "RGB;16B":
        file.info["transparency"] = tuple(value >> 8 for value in key)
    elif stored_as in ("L;2", "L;4") and key < 2 ** int(stored_as[-1]):
        file.info["transparency"] = key * 255 // (2 ** int(stored_as[-1]) - 1)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        tags = getattr(image, "tag_v2", {})
        (bits, *_) = tags.get(ExifTags.Base.BitsPerSample, (16,))
        if image.mode != "F" and bits > 16:
            raise ValueError(f"it holds {bits}-bit integers, so their scale is unknown")
        values, peak = np.asarray(image), 1 if image.mode == "F" else 2**bits - 1
        if not (values.min() >= 0 and values.max() <= peak):
            raise ValueError(f"its values lie outside [0, {peak}], so their scale is unknown")
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # White is zero.
            values = peak - values
        grey = Image.fromarray((values * np.float32(255 / peak)).round().astype(np.uint8))
        if (key := image.info.get("transparency")) is not None:
            grey.putalpha(Image.fromarray(values != key))
        image = grey
    if image.has_transparency_data:
        return image.convert("RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("RGB")


@lru_cache(maxsize=32)
def _profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` for a profile that is damaged or is for another mode, which viewers ignore too."""
    with suppress(OSError, ImageCms.PyCMSError):
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGBA" if mode == "RGBA" else "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Its cache is not safe across threads.
        )
    return None


class _OwnPixelLimit:
    """Lifts Pillow's process-wide limit, which phone photos exceed, while any thread reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._theirs: int | None = None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with self._lock:
            if not self._readers:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    Image.MAX_IMAGE_PIXELS = self._theirs


_OWN_LIMIT = _OwnPixelLimit()

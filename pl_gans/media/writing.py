"""uint8 images to grids, files and animations."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pl_gans.errors import InputError, require_at_least
from pl_gans.files import PathLike, replacing
from pl_gans.transforms import resize, to_display

_LONGEST_SIDE = {"JPEG": 65_500, "WEBP": 16_383}


def to_picture(image: Tensor) -> Image.Image:
    """uint8 C x H x W, with 1, 3 or 4 channels, as a Pillow image."""
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).cpu().numpy())


def to_grid(images: Tensor, columns: int | None = None) -> Tensor:
    """uint8 N x C x H x W as one image with white gaps, near square unless `columns` is given.

    N x K x C x H x W is laid out in `columns` groups of K.
    """
    from torchvision.utils import make_grid

    group = images.shape[1] if images.ndim == 5 else 1
    columns = columns or math.ceil(math.sqrt(len(images) / group))
    images = images.flatten(0, -4)
    images = (
        images
        if images.shape[1] in (1, 3, 4) and not images.is_floating_point()
        else to_display(images)
    )
    return make_grid(images, columns * group, pad_value=255)


def write_image(image: Tensor, path: PathLike, profile: bytes | None = None) -> None:
    """Write uint8 C x H x W, in the format that the suffix names, and with any ICC `profile`."""
    path = Path(path)
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"{path} must end in an image suffix, such as .png.")
    options: dict[str, Any] = {"icc_profile": profile} if profile else {}
    if kind in ("JPEG", "WEBP"):
        options |= {"quality": 95, "subsampling": 0}
    if kind == "JPEG" and len(image) == 4:
        image = to_display(image[None])[0]
    if max(image.shape[1:]) > _LONGEST_SIDE.get(kind, math.inf):
        raise InputError(
            f"{kind} holds sides of up to {_LONGEST_SIDE[kind]:,} px. Write a PNG file."
        )
    with replacing(path) as file:
        to_picture(image).save(file, kind, **options)


def batch_picture(versions: Sequence[Tensor], columns: int = 8) -> Tensor:
    """Batches of any size and channels as one image: a row of each in turn, eight images wide."""
    size, columns = max(part.shape[2:] for part in versions), min(columns, len(versions[0]))
    parts = [
        resize(to_display(part.cpu()), (size[0], size[1]), "nearest").split(columns)
        for part in versions
    ]
    rows = [row for group in zip(*parts) for row in group]
    return to_grid(
        torch.cat([F.pad(row, [0] * 7 + [columns - len(row)], value=255) for row in rows]), columns
    )


def write_time_lapse(files: Sequence[Path], path: Path) -> None:
    """An animation of up to 50 of these pictures, spread evenly, at up to 512 px."""
    frames = []
    for place in dict.fromkeys(np.linspace(0, len(files) - 1, 50).round() if files else ()):
        with suppress(OSError), Image.open(files[int(place)]) as picture:
            picture.thumbnail((512, 512))
            frames.append(picture.convert("RGB"))
    if frames:
        first, *rest = (frame.resize(frames[-1].size) for frame in frames)
        with replacing(path) as file:
            first.save(file, "gif", save_all=True, append_images=rest, duration=200, loop=0)


def check_animation(path: PathLike, frames_per_second: float) -> None:
    """Refuse what `write_animation` cannot write, before any frame is drawn."""
    require_at_least(0.1, frames_per_second=frames_per_second)
    if Path(path).suffix.lower() not in (".gif", ".webp"):
        raise InputError(f"{path} must end in .gif or .webp.")
    if Path(path).suffix.lower() == ".gif" and frames_per_second > 50:
        raise InputError("A GIF plays at most 50 frames a second. Write a .webp file for more.")


def write_animation(frames: Iterable[Tensor], path: PathLike, frames_per_second: float) -> None:
    """Write uint8 C x H x W frames as a looping GIF or WebP."""
    check_animation(path, frames_per_second)
    first, *rest = map(to_picture, frames)
    with replacing(Path(path)) as file:
        first.save(
            file,
            Path(path).suffix[1:],
            save_all=True,
            append_images=rest,
            duration=round(1000 / frames_per_second),
            loop=0,
            lossless=True,  # Lossy WebP halves the colour resolution, which small images show.
            disposal=2,
        )

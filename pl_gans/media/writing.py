"""uint8 images to grids, files and animations."""

import math
from collections.abc import Iterable
from pathlib import Path

from PIL import Image
from torch import Tensor

from pl_gans.errors import InputError, require_at_least
from pl_gans.files import PathLike, replacing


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
    return make_grid(images.flatten(0, -4), columns * group, pad_value=255)


def write_image(image: Tensor, path: PathLike) -> None:
    """Write uint8 C x H x W, in the format that the suffix names."""
    path = Path(path)
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"{path} must end in an image suffix, such as .png.")
    with replacing(path) as file:
        to_picture(image).save(file, kind)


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

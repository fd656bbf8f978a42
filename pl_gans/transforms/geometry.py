"""Flips, crops and resizes of N x C x H x W batches, uint8 or float.

Sizes are an int or (height, width). Random draws come from torch's global generator on the
images' device, one per sample.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import InputError, require_size

ImageSize = int | tuple[int, int]
# CUDA's antialiasing keeps its whole filter in shared memory, so it shrinks further in two steps.
MOST_SHRINKING = 40


def as_size(size: int | Sequence[int]) -> tuple[int, int]:
    """(height, width), from that or from the side of a square."""
    pair = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(pair) != 2 or not all(hasattr(side, "__index__") and side > 0 for side in pair):
        raise InputError(f"A size is a positive integer or (height, width), not {size!r}.")
    return int(pair[0]), int(pair[1])


def limited_size(size: int | Sequence[int]) -> tuple[int, int]:
    """`as_size`, for a size that a user or a file has asked for."""
    require_size(side=max(as_size(size)))
    return as_size(size)


def whole_size(size: tuple[int, int], load_size: Sequence[int]) -> tuple[int, int]:
    """The size at which a whole picture has the scale of `size` crops cut from `load_size`.

    Where the crops are only a jitter, as with pix2pix's 256 of 286, its authors use `size`.
    """
    jitter = all(loaded <= 1.25 * side for loaded, side in zip(load_size, size))
    return size if jitter else as_size(load_size)


def _like(result: Tensor, images: Tensor) -> Tensor:
    """Bring a float `result` back to the type of `images`."""
    return (result if images.is_floating_point() else result.round().clamp(0, 255)).to(images.dtype)


def _floats(images: Tensor) -> Tensor:
    return images.to(torch.promote_types(images.dtype, torch.float32))


def resize(images: Tensor, size: ImageSize, mode: str = "bilinear") -> Tensor:
    """Resize with antialiasing, by "bilinear" or "bicubic" filtering; or "nearest", unblended."""
    if images.shape[2:] == as_size(size):
        return images
    if mode == "nearest":
        return F.interpolate(images, as_size(size), mode="nearest-exact")
    return _like(_filtered(_floats(images), as_size(size), mode), images)


def _filtered(images: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    factor = max(side / wanted for side, wanted in zip(images.shape[2:], size))
    if images.device.type == "cpu":
        return F.interpolate(images, size, mode=mode, antialias=True)
    if factor > MOST_SHRINKING:
        between = tuple(min(side, 8 * wanted) for side, wanted in zip(images.shape[2:], size))
        images = _filtered(images, as_size(between), mode)
    # Enlarging bilinearly is the same without antialiasing, whose gradient CUDA cannot repeat.
    return F.interpolate(images, size, mode=mode, antialias=factor > 1 or mode != "bilinear")


def random_flip(images: Tensor, probability: float = 0.5) -> Tensor:
    """Mirror each image left to right with the given probability."""
    return _either(images, images.flip(3), probability)


def random_turn(images: Tensor) -> Tensor:
    """Mirror each image left to right, top to bottom and, if square, diagonally, at even odds."""
    images = random_flip(images)
    images = _either(images, images.flip(2), 0.5)
    return _either(images, images.mT, 0.5) if images.shape[2] == images.shape[3] else images


def _either(images: Tensor, changed: Tensor, probability: float) -> Tensor:
    count = len(images)
    chosen = torch.rand(count, device=images.device) < probability
    # Picking whole images copies them as blocks, where `torch.where` would go value by value.
    both = torch.cat([version.permute(0, 2, 3, 1) for version in (images, changed)])
    places = torch.arange(count, device=images.device) + count * chosen
    return both.index_select(0, places).permute(0, 3, 1, 2)


def crop_at(images: Tensor, top: Tensor, left: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut a window from each image at its own offsets (N integers each); channels-last."""
    count, channels, height, width = images.shape
    device = images.device
    rows = (torch.arange(count, device=device) * height + top)[:, None]
    starts = ((rows + torch.arange(size[0], device=device)) * width + left[:, None]).view(-1)
    pixels = images.permute(0, 2, 3, 1).contiguous().view(-1, channels)
    if images.requires_grad:
        places = starts[:, None] + torch.arange(size[1], device=device)
        window = pixels.gather(0, places.view(-1, 1).expand(-1, channels))
    else:
        # Whole rows, from a view with one starting at every pixel. Its gradient would be huge.
        window = pixels.view(-1).unfold(0, size[1] * channels, channels).index_select(0, starts)
    return window.view(count, *size, channels).permute(0, 3, 1, 2)


def _slack(images: Tensor, size: ImageSize) -> tuple[int, int]:
    height, width = as_size(size)
    if height > images.shape[2] or width > images.shape[3]:
        raise InputError(f"Cannot cut {height}x{width} from {images.shape[2]}x{images.shape[3]}.")
    return images.shape[2] - height, images.shape[3] - width


def random_crop(images: Tensor, size: ImageSize) -> Tensor:
    """Cut a uniformly placed window from each image."""
    slack = _slack(images, size)
    if slack == (0, 0):
        return images
    top, left = (torch.randint(room + 1, (len(images),), device=images.device) for room in slack)
    return crop_at(images, top, left, as_size(size))


def center_crop(images: Tensor, size: ImageSize) -> Tensor:
    """Cut the central window."""
    (spare_rows, spare_columns), (height, width) = _slack(images, size), as_size(size)
    return images.narrow(2, spare_rows // 2, height).narrow(3, spare_columns // 2, width)


def resize_and_crop(images: Tensor, load_size: ImageSize, size: ImageSize) -> Tensor:
    """Resize to `load_size`, then cut a random window of `size`: pix2pix's jitter."""
    return random_crop(resize(images, load_size), size)


def _resampler(start: Tensor, extent: Tensor, inputs: int, outputs: int) -> Tensor:
    """N x outputs x inputs triangle-filter weights that map each span onto `outputs` pixels."""
    step = (extent / outputs)[:, None, None]
    centres = torch.arange(outputs, device=start.device)[:, None] + 0.5
    positions = torch.arange(inputs, device=start.device) + 0.5
    distance = (positions - start[:, None, None] - centres * step).abs() / step.clamp(min=1)
    return F.normalize((1 - distance).clamp(min=0), p=1, dim=2)


def random_resized_crop(
    images: Tensor,
    size: ImageSize,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
) -> Tensor:
    """Resize a random window of each image to `size`, with antialiasing.

    Args:
        images: N x C x H x W.
        size: The output size.
        scale: The window's area, as a share of the largest window of its shape that fits.
        ratio: The window's width over height, relative to that of `size`; log-uniform.
    """
    (height, width), (rows, columns) = as_size(size), images.shape[2:]
    area, stretch, down, across = torch.rand(4, len(images), device=images.device)
    aspect = width / height * ratio[0] * (stretch * math.log(ratio[1] / ratio[0])).exp()
    tall = (columns / aspect).clamp(max=rows) * (scale[0] + area * (scale[1] - scale[0])).sqrt()
    wide = tall * aspect
    vertical = _resampler(down * (rows - tall), tall, rows, height)
    horizontal = _resampler(across * (columns - wide), wide, columns, width)
    return _like(vertical[:, None] @ images.float() @ horizontal[:, None].mT, images)


def shrink_with_border(images: Tensor, border: ImageSize, fill: float = 0) -> Tensor:
    """Shrink each image and frame it with `border` pixels of `fill`, keeping the batch's size."""
    rows, columns = (border, border) if isinstance(border, int) else border
    inner = resize(images, (images.shape[2] - 2 * rows, images.shape[3] - 2 * columns))
    return F.pad(inner, (columns, columns, rows, rows), value=fill)


def pyramid(images: Tensor, smallest: int = 4) -> list[Tensor]:
    """`images` and its halvings down to a shorter side of `smallest`, coarsest first.

    Each level is filtered straight from `images`, so that blur does not add up.
    """
    height, width = images.shape[2:]
    halvings = range(max(1, (min(height, width) // smallest).bit_length()))
    return [resize(images, (height >> count, width >> count)) for count in reversed(halvings)]


def together(transform: Callable[[Tensor], Tensor], *batches: Tensor) -> list[Tensor]:
    """Apply `transform` to aligned batches with the same draws. Channels and types may differ."""
    device = batches[0].device
    results = []
    for batch in batches[:-1]:
        with torch.random.fork_rng(
            [] if device.type == "cpu" else [device], device_type=device.type
        ):
            results.append(transform(batch))
    return [*results, transform(batches[-1])]

"""The image sizes that networks can be built for."""

from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.tasks.images import Shape
from pl_gans.transforms import ImageSize, limited_size


def size_in_steps(image_size: ImageSize, step: int, least: int, family: str) -> tuple[int, int]:
    """(height, width), if both are multiples of `step` and at least `least`."""
    size = limited_size(image_size)
    if any(side % step or side < least for side in size):
        below = [max(least, side // step * step) for side in size]
        above = [max(least, -(-side // step) * step) for side in size]
        names = dict.fromkeys("{}x{}".format(*pair) for pair in (below, above))
        raise InputError(
            f"{family} cannot train on {size[0]}x{size[1]} images; the nearest valid: "
            f"{' and '.join(names)}. Sides are multiples of {step}, from {least} up."
        )
    return size


def halvings(size: tuple[int, int]) -> int:
    """How often both sides can be halved without a remainder."""
    return min((side & -side).bit_length() - 1 for side in size)


def upscaling_shapes(
    image_size: ImageSize, channels: int, scale: int, scales: tuple[int, ...] = (2, 3, 4, 8)
) -> tuple[Shape, Shape]:
    """Those of the small and the large training crops, which are cut to a multiple of `scale`."""
    require_choice("scale", scale, scales)
    require_choice("channels", channels, (1, 3))
    require_at_least(32, image_size=min(limited_size(image_size)))
    height, width = (side // scale for side in limited_size(image_size))
    return (channels, height, width), (channels, height * scale, width * scale)


def shuffle_factors(scale: int) -> list[int]:
    """The pixel shuffles that enlarge by `scale`."""
    return [3] if scale == 3 else [2] * (scale.bit_length() - 1)

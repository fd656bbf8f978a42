"""Errors whose message says all that a user needs. The command line prints no traceback."""

import errno
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """An option, a file or a batch that cannot be used as given."""


class DivergenceError(RuntimeError):
    """Training keeps producing values that are not finite."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_at_least(minimum: float, **options: float | None) -> None:
    """Refuse any of the named numbers that is below `minimum`. `None` passes."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, Real) and value >= minimum):
            raise InputError(f"{name} must be a number of at least {minimum}, not {value!r}.")


def require_share(**options: float) -> None:
    """Refuse any of the named numbers that is not at least 0 and below 1."""
    for name, value in options.items():
        if not (isinstance(value, Real) and 0 <= value < 1):
            raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


# Generous limits, which keep a mistyped or forged number from taking all memory or time.
# fmt: off
LIMITS = {
    "width": 4096, "latent_size": 8192, "blocks": 256, "levels": 12, "channels": 1024,
    "side": 16_384, "max_words": 1024, "history_size": 10_000, "batch_size": 65_536,
    "bins": 4096, "sample_rate": 384_000, "frames": 65_536, "radius": 1000, "grid_count": 4096,
    "factors": 256, "pairs": 1024, "experts": 7, "max_components": 64, "references": 256,
}
# fmt: on


def require_size(**options: int | None) -> None:
    """Refuse any of the named sizes that is not a whole number from 1 to its limit."""
    for name, value in options.items():
        limit = next(LIMITS[key] for key in LIMITS if name.endswith(key))
        if value is not None and not (isinstance(value, Integral) and 1 <= value <= limit):
            raise InputError(f"{name} must be a whole number from 1 to {limit:,}, not {value!r}.")


def is_system_error(error: BaseException) -> bool:
    """Whether the machine failed, as with too many open files, and not the file being read."""
    names = ("EMFILE", "ENFILE", "ENOMEM", "EIO", "ESTALE", "ENOSPC", "EAGAIN", "ETIMEDOUT")
    failed = isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in names
    return failed or isinstance(error, MemoryError)

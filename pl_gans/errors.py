"""Errors whose message says all that a user needs. The command line prints no traceback."""

from collections.abc import Collection
from numbers import Real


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

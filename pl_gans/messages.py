"""Notices for the user. `logging.getLogger("pl_gans").setLevel(logging.WARNING)` silences them."""

import logging
import sys
from collections.abc import Sequence

from lightning_utilities.core.rank_zero import rank_zero_only


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, since notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


_logger = logging.getLogger("pl_gans")
_logger.setLevel(logging.INFO)
# As in Lightning: a program that has set up logging keeps its own handlers.
if not logging.getLogger().hasHandlers():
    _logger.addHandler(_ToStandardError())
    _logger.propagate = False


def say(message: str) -> None:
    """Show a notice, once however many ranks there are."""
    # Lightning sets this rank. Without it, as in a plain loop, there is one process.
    if not getattr(rank_zero_only, "rank", 0):
        _logger.info(message)


def printable(text: str) -> str:
    """A user's names may hold anything, such as a terminal's control codes."""
    return "".join(character if character.isprintable() else "?" for character in text)


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more

"""Notices for the user. `logging.getLogger("pl_gans").setLevel(logging.WARNING)` silences them."""

import logging
import sys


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
    from lightning.pytorch.utilities import rank_zero_only

    rank_zero_only(_logger.info)(message)

"""The command's logger, whose files are in the run's folder and continue across resumes."""

import csv
import io
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from pl_gans.files import write_text


class Curves(Logger):
    """TensorBoard's events where that is installed, and otherwise `metrics.csv`.

    Lightning's own loggers need their folder before the run has one, and its CSV logger deletes
    the file that it finds there.

    Attributes:
        writer: TensorBoard's, once the run has started on the first rank.
    """

    name, version = "curves", ""

    def __init__(self) -> None:
        super().__init__()
        self.writer: Any = None
        self._table: Path | None = None
        self._columns = ["step"]

    @rank_zero_only
    def open(self, folder: Path, step: int) -> None:
        """Go on after `step`, and drop what a killed job logged beyond it."""
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self.writer = SummaryWriter(folder, purge_step=step + 1)
            return
        self._table = folder / "metrics.csv"
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step])

    def _rows(self) -> list[dict[str, str]]:
        if not (self._table and self._table.exists()):
            return []
        # A kill may have cut the last line short.
        lines = self._table.read_text("utf-8").split("\n")[:-1]
        return list(csv.DictReader(lines))

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        assert self._table
        self._columns = list(dict.fromkeys([*self._columns, *(rows[0] if rows else ())]))
        writer = csv.DictWriter(text := io.StringIO(), self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self._table, text.getvalue())

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.writer:
            for name, value in metrics.items():
                self.writer.add_scalar(name, value, step)
        elif self._table:
            if new := [name for name in metrics if name not in self._columns]:
                self._columns += new
                self._rewrite(self._rows())
            with self._table.open("a", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, self._columns, lineterminator="\n")
                writer.writerow({**metrics, "step": step or 0})

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self.writer:
            self.writer.close()
        self.writer = self._table = None

"""The Trainer's plugin for writing and reading checkpoints."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from pl_gans.core.lightning_compat import SPAWN_RESULT
from pl_gans.files import replacing
from pl_gans.runs.format import DamagedFileError, read_checkpoint, read_tensors
from pl_gans.runs.saved import resolve_checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Replaces local files atomically, and never unpickles objects.

    Lightning's own plugin writes to the temp folder and moves the result, which across
    filesystems is a copy over the previous checkpoint.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path) or storage_options is not None:
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch's writer wraps the OSError.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise SaveError(
                f"Could not write {path} ({cause}). Earlier checkpoints are intact."
            ) from error

    def load_checkpoint(
        self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        if "://" in str(path) or weights_only is False:
            return super().load_checkpoint(path, "cpu", weights_only is not False)  # type: ignore[arg-type]
        if Path(path).name == SPAWN_RESULT:
            return read_tensors(path)
        # Not mapped: a resumed run goes on to replace this very file.
        checkpoint = read_checkpoint(resolve_checkpoint(Path(path)), mapped=False)
        for key, kind in (("optimizer_states", list), ("lr_schedulers", list), ("loops", dict)):
            if not isinstance(checkpoint.get(key, kind()), kind):
                raise DamagedFileError(f"{path} is damaged: it has no usable {key!r}.")
        return checkpoint


class SaveError(OSError):
    """A checkpoint could not be written."""

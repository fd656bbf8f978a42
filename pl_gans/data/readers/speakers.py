"""The layout of speech: a folder for each speaker, perhaps within splits."""

from collections.abc import Sequence
from pathlib import Path

from pl_gans.data.readers import wrapped_folders
from pl_gans.data.splits import split_folders, splits_among
from pl_gans.media.audio import AUDIO_SUFFIXES
from pl_gans.media.scanning import find_files, subfolders


def speakers_in(folder: Path) -> list[str]:
    return [name for name in subfolders(folder) if find_files(folder / name, AUDIO_SUFFIXES)]


def speaker_folders(root: Path, chosen: Sequence[str]) -> dict[str, Path]:
    """Each split's folder of speakers, below any folders that only wrap others."""
    # A speaker may well be called Val.
    if splits_among(chosen):
        return {"train": root}
    return {
        split: _unwrapped(folder, chosen)
        for split, folder in split_folders(_unwrapped(root, chosen)).items()
    }


def _unwrapped(root: Path, chosen: Sequence[str]) -> Path:
    for folder in wrapped_folders(root, AUDIO_SUFFIXES):
        if len(inside := speakers_in(folder)) > 1 or {*inside} & {*chosen, *splits_among(inside)}:
            return folder
    return root

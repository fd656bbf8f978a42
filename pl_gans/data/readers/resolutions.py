"""The layouts for super-resolution: plain photos, or pairs told apart by folder or by name."""

import re
from pathlib import Path
from typing import NamedTuple

from pl_gans.data.names import folder_named, stem_key, words
from pl_gans.data.readers import OtherLayoutError, wrapped_folders
from pl_gans.data.splits import SPLIT_WORDS, split_folders
from pl_gans.errors import InputError
from pl_gans.media.scanning import PICTURE_SUFFIXES, Picture, find_pictures, subfolders

_PAIRED_WORDS = (
    ("hr", "lr"),
    ("gt", "lr"),
    ("gt", "lq"),
    ("hq", "lq"),
    ("high", "low"),
    ("target", "data"),
    ("highres", "lowres"),
)
_LOW = re.compile(r"(?<![a-z])(lr(bic)?(x\d)?|lq|low[ _-]?res(olution)?)(?![a-z])", re.IGNORECASE)
_ENDING = re.compile(r"[_-](hr|lr|gt|lq)$", re.IGNORECASE)


class Photos(NamedTuple):
    """A folder, and the pictures in it that are meant; `None` is all."""

    folder: Path
    pictures: list[Picture] | None = None


# For each split: its large photos, and their ready-made small versions if there are any.
Resolutions = dict[str, tuple[Photos, Photos | None]]


def pair_name(name: str) -> str:
    """Without the endings that tell partners apart, as in 0001x4.png or img_LR.png."""
    return re.sub(r"(?i)([_-](lr|hr|gt|lq))?([_-]?x[2348])?$", "", stem_key(name), count=1)


def plain_photos(root: Path, named: bool, scale: int) -> Resolutions:
    """Large photos alone, of which none is marked as a small copy."""
    if not named:
        _refuse_folder_pairs(root, scale)
    found = {
        split: Photos(folder, find_pictures(folder))
        for split, folder in split_folders(root).items()
    }
    for name in (item.name for photos in found.values() for item in photos.pictures or ()):
        if _LOW.search(name) and not named:
            raise OtherLayoutError(
                f"{name} looks like a low-resolution copy. Give the folder of large photos alone "
                "as root or, if these are all large, pass layout='photos'"
            )
    return {split: (photos, None) for split, photos in found.items()}


def marked_names(root: Path, named: bool, scale: int) -> Resolutions:
    """x_HR.png beside x_LR.png, as in Set14. Files without such an ending are left out."""
    root = folder_named(root, f"image_SRF_{scale}") or root
    if not named:
        _refuse_folder_pairs(root, scale)
    found: Resolutions = {}
    for split, folder in split_folders(root).items():
        pictures = find_pictures(folder)
        endings = [
            (match := _ENDING.search(stem_key(item.name))) and match[1].lower() for item in pictures
        ]
        high, low = (
            [item for item, ending in zip(pictures, endings) if ending in marks]
            for marks in (("hr", "gt"), ("lr", "lq"))
        )
        if not (high and low):
            raise OtherLayoutError("it needs files named like x_HR.png and x_LR.png")
        found[split] = Photos(folder, high), Photos(folder, low)
    return found


def resolution_folders(root: Path, named: bool, scale: int) -> Resolutions:
    """HR and LR, perhaps with more words, as in DIV2K_train_HR and DIV2K_train_LR_bicubic/X4."""
    if not (found := _folder_pairs(root, scale)):
        raise OtherLayoutError("it needs folders such as HR and LR")
    if "train" not in found:
        raise InputError(f"{root} has held-out photos, but no folder of training photos.")
    return found


def _refuse_folder_pairs(root: Path, scale: int) -> None:
    if any(_folder_pairs(folder, scale) for folder in wrapped_folders(root, PICTURE_SUFFIXES)):
        raise OtherLayoutError("it has a folder of high-resolution images")


def _folder_pairs(root: Path, scale: int) -> Resolutions:
    if found := _pairs_in(root, scale):
        return found
    splits = {
        split: (folder, _pairs_in(folder, scale)) for split, folder in split_folders(root).items()
    }
    if not any(pairs for _, pairs in splits.values()):
        return {}
    return {
        split: next(iter(pairs.values()), (Photos(folder), None))
        for split, (folder, pairs) in splits.items()
    }


def _words(name: str) -> set[str]:
    """With BasicSR's LRbicx4 and GTmod12 spelled out, and a scale such as x4 as one word."""
    name = re.sub(r"(?i)^gtmod\d+$", "gt", re.sub(r"(?i)^lrbic", "lr_bicubic_", name))
    scales = {match.lower() for match in re.findall(r"(?i)x\d", name)}
    return {*words(re.sub(r"(?i)x\d", " ", name)), *scales}


def _pairs_in(root: Path, scale: int) -> Resolutions:
    root = folder_named(root, f"SRF_{scale}") or root
    names = {name: _words(name) for name in subfolders(root)}
    found: Resolutions = {}
    for high, low in _PAIRED_WORDS:
        for name in (name for name in names if high in names[name]):
            wanted = names[name] - {high} | {low}
            related = [other for other in names if wanted <= names[other]]
            partners = [
                other for other in related if names[other] - wanted <= {"bicubic", f"x{scale}"}
            ]
            small = root / partners[0] if partners else None
            if small and any(re.fullmatch(r"[xX]\d", inner) for inner in subfolders(small)):
                small = folder_named(small, f"X{scale}")
            if related and not small:
                raise InputError(
                    f"{root / related[0]} has no bicubic or plain low-resolution images for "
                    f"scale={scale}. Put them in a folder named like {name} with {low.upper()} for "
                    f"{high.upper()}, or give {root / name} as root to have its photos shrunk."
                )
            if partners or high == "hr":
                split = next(
                    (SPLIT_WORDS[word] for word in sorted(wanted) if word in SPLIT_WORDS), "train"
                )
                if split in found:
                    raise InputError(f"{root} has several folders of photos. Give one as root.")
                found[split] = Photos(root / name), Photos(small) if small else None
    return found

"""The layouts of two domains of images: in two folders, or side by side in each file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pl_gans.data.names import folder_named
from pl_gans.data.readers import OtherLayoutError, filled_folders, wrapped_folders
from pl_gans.data.splits import (
    SPLIT_WORDS,
    require_training,
    split_folders,
    splits_among,
    splits_of_paths,
)
from pl_gans.errors import InputError
from pl_gans.media.reading import UnreadableImageError, image_size
from pl_gans.media.scanning import IMAGE_SUFFIXES, find_pictures, spread_sample, subfolders

# For each domain, its folder in each split.
Domains = list[dict[str, Path]]
# Names that say which of two folders holds the inputs.
_INPUTS = ("input", "inputs", "source", "src", "noisy", "blur", "blurred", "hazy", "degraded")
_TARGETS = (
    "target",
    "targets",
    "output",
    "outputs",
    "gt",
    "groundtruth",
    "ground_truth",
    "clean",
    "sharp",
    "clear",
)


def domain_splits(root: Path, domain: str) -> dict[str, Path]:
    """The domain "A" trains on trainA, train_A, A_train, train/A, A/train or A."""
    names = {name.casefold(): name for name in subfolders(root)}
    found: dict[str, Path] = {}
    for word, split in SPLIT_WORDS.items():
        for form in ("{0}{1}", "{0}_{1}", "{0}-{1}", "{1}_{0}", "{1}-{0}"):
            if name := names.get(form.format(word, domain).casefold()):
                found.setdefault(split, root / name)
    for name, split in splits_among(names.values()).items():
        if place := folder_named(root / name, domain):
            found.setdefault(split, place)
    if "train" not in found and (whole := folder_named(root, domain)):
        found = split_folders(whole) | found
    require_training(found)
    return found


def named_folders(root: Path, domains: Sequence[str]) -> Domains:
    """The two domains that the user has named."""
    found = [domain_splits(root, domain) for domain in domains]
    for domain, folders in zip(domains, found):
        if not folders:
            raise OtherLayoutError(
                f"there is no folder for the domain {domain!r}, such as {domain} or train{domain}"
            )
    return found


def _candidates(root: Path) -> list[str]:
    """The names that could be domains, without the split in a name such as train_x."""
    names = filled_folders(root, IMAGE_SUFFIXES)
    affixed = [name[6:] for name in names if name[:6].casefold() in ("train_", "train-")]
    if len(affixed) > 1:
        return affixed
    names = filled_folders(split_folders(root)["train"], IMAGE_SUFFIXES)
    return [name for name in names if name not in splits_among(names)]


def two_folders(root: Path, named: bool) -> Domains:
    """A and B, or any two folders in alphabetical order."""
    if any(domain_splits(root, domain) for domain in "AB"):
        return named_folders(root, "AB")
    if len(names := _candidates(root)) != 2:
        raise OtherLayoutError(
            f"it needs folders trainA and trainB, or exactly two folders, but has: "
            f"{', '.join(names) or 'none'}. Choose two with domains=[first, second]"
        )
    return named_folders(root, names)


def paired_folders(root: Path, named: bool) -> Domains:
    """A and B, or two folders whose names tell the input from the target."""
    if any(domain_splits(root, domain) for domain in "AB"):
        return named_folders(root, "AB")
    names = _candidates(root)
    inputs, targets = (
        [name for name in names if name.casefold() in usual] for usual in (_INPUTS, _TARGETS)
    )
    if len(names) == 2 and len(inputs) == len(targets) == 1:
        return named_folders(root, inputs + targets)
    example = names if len(names) == 2 else ["first", "second"]
    raise OtherLayoutError(
        f"it needs folders A and B whose files match by name. If two others hold the sides of "
        f"each pair, name the input's first, as in domains={example}"
    )


def side_by_side(root: Path, named: bool, aspect: float) -> Domains:
    """Files with A on the left and B on the right: two squares or more, or two of `aspect`."""
    if not named and (
        any(domain_splits(root, domain) for domain in "AB") or len(_candidates(root)) == 2
    ):
        raise OtherLayoutError(
            "pairs that are side by side in one file belong in one folder, not in two"
        )
    folders = split_folders(root)
    if named:
        return [folders]
    if (inner := list(wrapped_folders(root, IMAGE_SUFFIXES))[-1]) != root and subfolders(inner):
        raise OtherLayoutError("it only wraps another folder")
    names = [item.name for item in find_pictures(folders["train"], progress=False, arrays=True)]
    splits = splits_of_paths(names)
    if 2 * len({(splits.get(name), Path(name).stem) for name in names}) <= len(names):
        raise OtherLayoutError(
            "files in several folders share names, which pairs side by side would not"
        )
    for name in spread_sample(names):
        with suppress(UnreadableImageError, FileNotFoundError):  # All are named together, later.
            height, width = image_size(folders["train"] / name)
            if width < 1.98 * height and abs(width / (2 * height * aspect) - 1) > 0.02:
                raise OtherLayoutError(
                    f"{name} is {height}x{width}, too narrow for a pair side by side. If each half "
                    "of these files is indeed one side of a pair, pass layout='side-by-side'"
                )
    return [folders]


def check_domains(domains: Sequence[str] | None) -> None:
    if domains is not None and (
        isinstance(domains, str) or len(set(domains)) != 2 or len(domains) != 2
    ):
        raise InputError(f"domains must name two different folders, not {domains!r}.")

"""The layouts of captions: a text file for each image, or tables, or COCO's or Flickr's lists."""

from collections import Counter
from pathlib import Path, PurePosixPath

from pl_gans.data.names import stem_key
from pl_gans.data.readers import OtherLayoutError
from pl_gans.data.splits import splits_among
from pl_gans.errors import InputError

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".json", ".token")
# Folders by which the paths of an image and of its text file may differ.
_PARALLEL = frozenset({
    "images", "image", "imgs", "img", "jpg", "text", "texts", "txt", "text_c10", "captions", "caps",
    "cub_200_2011",
})  # fmt: skip


def _place(name: str) -> tuple[str, ...]:
    *folders, stem = stem_key(name).split("/")
    return *(part for part in folders if part.lower() not in _PARALLEL), stem


def text_files(root: Path, named: bool, files: list[str], images: list[str]) -> dict[str, str]:
    """Each image's text file: beside it, or in a parallel folder."""
    beside = {_place(file): file for file in files if file.lower().endswith(".txt")}
    if not (found := {name: beside[_place(name)] for name in images if _place(name) in beside}):
        raise OtherLayoutError("it has no captions in a .txt file beside each image")
    return found


def tables(root: Path, named: bool, files: list[str], images: list[str]) -> list[str]:
    """One in each folder that has any, or one for each split."""
    names = {file: PurePosixPath(file).name.lower() for file in files}
    found = [
        file
        for file in files
        if names[file].endswith((".csv", ".tsv", ".jsonl")) or file.lower() == "captions.txt"
    ]
    found = [file for file in found if names[file].startswith("metadata.")] or found
    if not found:
        raise OtherLayoutError("it has no CSV file of file and caption, and no metadata.jsonl")
    others = [file for file in found if names[file] not in splits_of_lists(list(names.values()))]
    if others and max(Counter(PurePosixPath(file).parent for file in found).values()) > 1:
        raise InputError(
            f"{root} has several tables: {', '.join(found)}. Choose one with caption_file."
        )
    return found


def coco_lists(root: Path, named: bool, files: list[str], images: list[str]) -> list[str]:
    """Those whose folder of images is there: captions_val2014.json goes with val2014/."""
    found = [file for file in files if PurePosixPath(file.lower()).match("captions*.json")]
    folders = {folder for name in images for folder in name.split("/")[:-1]}
    if not found:
        raise OtherLayoutError("it has no file such as COCO's captions_train2017.json")
    return [
        file for file in found if PurePosixPath(file).stem.partition("_")[2] in folders
    ] or found


def flickr_list(root: Path, named: bool, files: list[str], images: list[str]) -> list[str]:
    found = [file for file in files if ".token" in file.lower() and ".lemma." not in file.lower()]
    if not found:
        raise OtherLayoutError("it has no file such as Flickr8k.token.txt")
    return found


def splits_of_lists(files: list[str]) -> dict[str, str]:
    """The split of each file with a name such as test.txt or Flickr_8k.devImages.txt."""
    splits = splits_among(PurePosixPath(file).stem for file in files)
    return {file: splits[stem] for file in files if (stem := PurePosixPath(file).stem) in splits}

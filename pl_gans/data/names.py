"""One spelling, and the words, of the names of files and folders."""

import re
import unicodedata
from pathlib import Path, PurePosixPath

from pl_gans.media.scanning import subfolders


def name_key(name: str) -> str:
    """One spelling for a relative path, whichever system saved it."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def stem_key(name: str) -> str:
    """`name_key` without the extension."""
    return str(PurePosixPath(name_key(name)).with_suffix(""))


def words(name: str) -> list[str]:
    """In lower case and without digits: "DIV2K_trainHR" has div, k, train and hr."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def folder_named(root: Path, name: str) -> Path | None:
    """The folder of this name or relative path in `root`, in any letter case."""
    for part in name.split("/"):
        wanted = name_key(part).casefold()
        found = [other for other in subfolders(root) if name_key(other).casefold() == wanted]
        if not found:
            return None
        root /= part if part in found else found[0]
    return root

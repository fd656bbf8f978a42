"""Splits text in any script into words."""

import re
import unicodedata
from itertools import groupby

# These scripts have no spaces, so each character counts as a word, with any marks on it.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0002ffff]"
)


def _kind(character: str) -> str | None:
    category = unicodedata.category(character)
    # Marks are the vowels of many scripts, and Persian has a non-joiner within words.
    if (category[0] in "LMN" and character != "\ufe0f") or character == "\u200c":
        return "word"
    return "symbol" if category == "So" else None


def _set_apart(match: re.Match[str]) -> str:
    following = match.string[match.end() : match.end() + 1] or " "
    return match[0].join(
        " " * (unicodedata.category(item)[0] != "M") for item in (match[0], following)
    )


def split_words(text: str) -> list[str]:
    """Lower-case runs of letters and digits. Symbols, such as emoji, count one by one."""
    text = _UNSPACED.sub(_set_apart, unicodedata.normalize("NFC", text))
    words: list[str] = []
    for kind, run in groupby(text.lower(), _kind):
        joined = "".join(run)
        words += [joined] if kind == "word" else joined if kind else []
    return words


def slug(text: str) -> str:
    """The start of `text`, in a form that is safe within a file name."""
    return "-".join(split_words(text))[:48]

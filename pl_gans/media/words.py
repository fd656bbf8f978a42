"""Splits text in any script into words."""

import re
import unicodedata
from itertools import groupby

# Chinese and Japanese have no spaces, so a longer run is a phrase and not a word.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0002ffff]{5,}")


def _kind(character: str) -> str | None:
    category = unicodedata.category(character)
    # Marks are the vowels of many scripts, and Persian has a non-joiner within words.
    if (category[0] in "LMN" and character != "\ufe0f") or character == "\u200c":
        return "word"
    return "symbol" if category == "So" else None


def split_words(text: str) -> list[str]:
    """Lower-case runs of letters and digits. Symbols, such as emoji, count one by one."""
    text = _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFC", text))
    words: list[str] = []
    for kind, run in groupby(text.lower(), _kind):
        joined = "".join(run)
        words += [joined] if kind == "word" else joined if kind else []
    return words


def slug(text: str) -> str:
    """The start of `text`, in a form that is safe within a file name."""
    return "-".join(split_words(text))[:48]

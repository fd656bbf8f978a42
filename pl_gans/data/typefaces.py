"""Groups fonts into typefaces, so that a bold cut is never scored against its own regular."""

import re
from collections.abc import Mapping

# Weights, widths, slopes and regions, also in the short forms of names such as NanumSquareEB.
_CUT = re.compile(
    r"(extra|ultra|semi|demi)?(thin|light|bold|black|condensed|expanded)?|hairline|regular|normal"
    r"|book|roman|medium|heavy|italic|oblique|slanted|narrow|wide|variable|vf"
    r"|e?[lb]|[rmh]|w\d|jp|kr|sc|tc|hk|cn|tw"
)


def _stem(family: str) -> tuple[str, ...]:
    """The words of a family's name, without those at its end that name a cut."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", family).casefold()
    words = re.findall(r"[^\W_]+", spaced)
    while words and _CUT.fullmatch(words[-1]):
        words.pop()
    return tuple(words)


def typefaces(families: Mapping[str, str]) -> dict[str, str]:
    """The typeface of each font, from the name of its family.

    A name that begins with all of another's, as NanumGothic Eco does, joins that typeface.
    """
    stems = {font: _stem(family) for font, family in families.items()}
    known = set(stems.values())

    def shortest(stem: tuple[str, ...]) -> tuple[str, ...]:
        return next((stem[:end] for end in range(1, len(stem)) if stem[:end] in known), stem)

    return {font: " ".join(shortest(stem)) for font, stem in stems.items()}

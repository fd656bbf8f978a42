"""Pictures made of glyphs: lines of text, and the sheet to fill in by hand."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

IDEOGRAPHIC_SPACE = "\u3000"
# A4 is 1,240 px wide at 150 dots an inch, where a box is 30 mm.
PAGE_WIDTH, BOX, LABEL, GAP, COLUMNS = 1240, 176, 56, 24, 6
# So light that `clean_scan` takes the boxes for paper.
BOX_SHADE = 215


def set_lines(characters: Sequence[str], glyphs: Mapping[str, Tensor], side: int) -> Tensor:
    """uint8 1 x H x W. A space is half as wide as a glyph, and a line break starts a new line."""
    gap = side // 12
    left, top, placed, width = gap, gap, [], 0
    for character in characters:
        if character == "\n":
            left, top = gap, top + side + gap
        elif character.isspace() and character != IDEOGRAPHIC_SPACE:
            left += (side + gap) // 2
        else:
            placed += [(glyphs[character], left, top)] if character in glyphs else []
            left += side + gap
        width = max(width, left)
    page = torch.full((1, top + side + gap, width), 255, dtype=torch.uint8)
    for glyph, x, y in placed:
        page[:, y : y + side, x : x + side] = glyph
    return page


def writing_sheet(characters: Sequence[str], examples: Mapping[str, Tensor]) -> Tensor:
    """uint8 1 x H x W: an empty box for each character, below its example and its code point."""
    pitch = BOX + LABEL + 2 * GAP
    page = Image.new("L", (PAGE_WIDTH, -(-len(characters) // COLUMNS) * pitch + 2 * GAP), 255)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    for index, character in enumerate(characters):
        row, column = divmod(index, COLUMNS)
        left, top = GAP + column * (BOX + GAP), 2 * GAP + row * pitch
        if character in examples:
            example = Image.fromarray(examples[character][0].numpy())
            page.paste(example.resize((LABEL, LABEL), Image.Resampling.BICUBIC), (left, top))
        codes = "\n".join(f"U+{ord(point):04X}" for point in character)
        pen.multiline_text((left + LABEL + 12, top - 8), codes, 0, font, spacing=0)
        top += LABEL + GAP // 2
        pen.rectangle((left, top, left + BOX, top + BOX), outline=BOX_SHADE, width=2)
    return torch.from_numpy(np.array(page))[None]

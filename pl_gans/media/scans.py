"""Scans and photos of single glyphs, brought to the form of rendered ones."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.glyphs import centred
from pl_gans.media.reading import read_image

WORKING_SIDE = 512
# In grey levels. A fainter mark is the grain of the paper.
LEAST_CONTRAST = 32
# Marks at the edge with less than this share of the ink are dust.
DUST = 0.005
# The share of its square that a typical rendered glyph spans, and the least for a font's largest.
TYPICAL_SPAN, LEAST_LARGEST_SPAN = 0.92, 0.75


def _border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _paper(pixels: np.ndarray) -> np.ndarray:
    """The paper's shade at each pixel: a quadratic that is fitted to all but the ink."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in pixels.shape), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 2)
    paper = np.full(pixels.shape, np.median(_border(pixels)))
    for _ in range(4):
        gaps = np.abs(pixels - paper)
        bare = gaps <= max(0.25 * np.quantile(gaps, 0.995), gaps.min())
        paper = terms @ np.linalg.lstsq(terms[bare], pixels[bare], rcond=None)[0]
    return paper


def _span(profile: np.ndarray) -> tuple[int, int]:
    """From the first to the last run of inked rows or columns that is more than dust."""
    edges = np.flatnonzero(np.diff(profile > 0, prepend=False, append=False)).reshape(-1, 2)
    masses = np.array([profile[start:stop].sum() for start, stop in edges])
    kept = edges[masses >= min(DUST * masses.sum(), masses.max())]
    return kept[0, 0], kept[-1, 1]


def clean_scan(pixels: np.ndarray, side: int) -> np.ndarray | None:
    """A black glyph in the middle of a white square, from H x W grey pixels of any size.

    The ink may be darker or lighter than the paper, and the light uneven. `None` if there is none.
    """
    picture = Image.fromarray(pixels)
    picture.thumbnail((WORKING_SIDE, WORKING_SIDE))
    if min(picture.size) > WORKING_SIDE // 2:
        picture = picture.filter(ImageFilter.MedianFilter(3))
    shades = np.asarray(picture, float)
    marks = shades - _paper(shades)
    contrast = max(np.quantile(marks, [0.0005, 0.9995]), key=abs)
    if abs(contrast) < LEAST_CONTRAST:
        return None
    # What is under a third as strong as the ink, such as a printed box, drops out.
    ink = np.clip(3 * marks / contrast - 1, 0, 1)
    solid = ink > 0.5  # A soft edge would make the box too large.
    ink = ink[slice(*_span(solid.sum(1))), slice(*_span(solid.sum(0)))]
    cropped = Image.fromarray((255 * ink).round().astype(np.uint8))
    # Enlarged first, since a small scan could be centred only to half of one of its own pixels.
    factor = TYPICAL_SPAN * WORKING_SIDE / max(cropped.size)
    width, height = (max(1, round(factor * length)) for length in cropped.size)
    return centred(cropped.resize((width, height)), WORKING_SIDE, side)


def _are_rendered(paths: Sequence[Path]) -> bool:
    """Whether they are equal white squares that their largest glyph nearly fills."""
    sizes, largest = set[int](), 0.0
    for path in paths:
        pixels = read_image(path, 1)[0].numpy()
        sizes.update(pixels.shape)
        if len(sizes) > 1 or np.median(_border(pixels)) < 255:
            return False
        if (inked := np.argwhere(pixels < 128)).size:
            largest = max(largest, (np.ptp(inked, axis=0).max() + 1) / len(pixels))
    return largest >= LEAST_LARGEST_SPAN


def read_glyphs(paths: Sequence[Path], side: int) -> list[Tensor]:
    """uint8 1 x `side` x `side` glyphs. A set in the form of training's keeps its sizes."""
    if _are_rendered(paths):
        return [read_image(path, 1, side, "pad") for path in paths]
    cleaned = [clean_scan(read_image(path, 1)[0].numpy(), side) for path in paths]
    if blank := [str(path) for path, glyph in zip(paths, cleaned) if glyph is None]:
        raise InputError(f"There is no ink, or it is too faint, in {', '.join(blank[:20])}.")
    return [torch.from_numpy(glyph)[None] for glyph in cleaned]

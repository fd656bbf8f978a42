"""A colourful image set that needs no download: drawn flowers on shaded ground."""

import colorsys
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pl_gans.files import PathLike
from pl_gans.randomness import stream


def draw_flowers(folder: PathLike, count: int = 256, size: int = 64, seed: int = 0) -> Path:
    """Write `count` square PNG files to `folder`, and return it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        flower = _flower(stream(seed, "flower", index), 4 * size)
        flower.reduce(4).save(folder / f"{index:05d}.png")
    return folder


def _color(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _flower(random: np.random.Generator, side: int) -> Image.Image:
    hue = random.random()
    top = Image.new("RGB", (side, side), _color(hue + 0.5, 0.6, 0.55))
    bottom = Image.new("RGB", (side, side), _color(hue + 0.6, 0.8, 0.15))
    image = Image.composite(bottom, top, Image.linear_gradient("L").resize((side, side)))
    canvas = ImageDraw.Draw(image)
    x, y = random.uniform(0.42, 0.58, 2) * side
    reach, turn = random.uniform(0.2, 0.26) * side, random.uniform(-0.3, 0.3)
    for petal in range(5):
        angle = turn + 2 * math.pi * petal / 5
        centre = x + reach * math.sin(angle), y - reach * math.cos(angle)
        canvas.circle(centre, 0.56 * reach, _color(hue, 0.75, 1))
    canvas.circle((x, y), 0.5 * reach, _color(0.14, 0.35, 1))
    return image

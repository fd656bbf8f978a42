"""Small drawn sets in each layout, and stand-in weights. All are beside the `photos` folder."""

import shutil
import unicodedata
from itertools import product

import numpy as np
import soundfile
import timm
import torch
from PIL import Image, ImageDraw, ImageOps
from safetensors.torch import save_file

import pl_gans
from pl_gans.data import draw_flowers
from pl_gans.randomness import seeded

VGG16 = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
COLORS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
SHAPES = ("circle", "square")
VOICES = {"deep": (110, 0.3), "high": (220, 1.0)}
# Three leading consonants, vowels and final consonants.
SYLLABLES = {
    unicodedata.normalize(
        "NFC", "".join(map(chr, (0x1100 + lead, 0x1161 + vowel, 0x11A8 + end)))
    ): (place)
    for place, (lead, vowel, end) in zip(
        product(range(3), repeat=3), product((0, 2, 3), (0, 4, 8), (0, 3, 7))
    )
}


def write(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels).astype(np.uint8)).save(path)


def draw_sets(parent):
    """Each set has twelve training items, an epoch of three batches of four, and twelve others."""
    photos = draw_flowers(parent / "photos", count=12, size=40)
    others = draw_flowers(parent / "large/val", count=12, size=40, seed=1)
    shutil.copytree(photos, parent / "large/train")
    for split, folder in (("train", photos), ("val", others)):
        for index, path in enumerate(sorted(folder.iterdir())):
            image = Image.open(path)
            negative = ImageOps.invert(image)
            write(parent / "pairs" / split / path.name, np.hstack([image, negative]))
            write(parent / f"domains/{split}A" / path.name, image)
            if index < 7:
                write(parent / f"domains/{split}B" / path.name, negative)
            write(parent / "classes" / split / "xyz"[index % 3] / path.name, image)
    write_vgg(parent / "vgg.safetensors", [4] * 13)
    with seeded(0, "backbone"):
        save_file(timm.create_model("test_resnet").state_dict(), parent / "resnet.safetensors")
    for seed, split in enumerate(("train", "val")):
        draw_shapes(parent / "shapes" / split, list(product(COLORS, SHAPES)) * 2, seed)
    encoders = pl_gans.DAMSMModule(32, width=8, backbone="small", seed=0)
    encoders.learn_vocabulary(["a", *COLORS, *SHAPES])
    pl_gans.export(encoders, parent / "encoders")
    for weight, (syllable, place) in product(range(1, 5), SYLLABLES.items()):
        write(parent / f"glyphs/weight {weight}/{syllable}.png", glyph(place, weight))
    for (speaker, voice), index in product(VOICES.items(), range(7)):
        record(parent / f"voices/{speaker}/{index}.wav", say(index, *voice))
    return photos


def say(sentence, pitch, brightness, seconds=0.6, rate=8000):
    """A buzz whose resonance moves as `sentence` dictates. Overtones fade by `brightness`."""
    times, random = np.arange(int(seconds * rate)) / rate, np.random.default_rng(sentence)
    resonance = 1200 + 700 * np.sin(2 * np.pi * random.uniform(2, 4) * times + sentence)
    tones = np.arange(pitch, 3800, pitch)[:, None]
    levels = (0.2 + np.exp(-(((tones - resonance) / 300) ** 2))) * brightness ** (tones / 1000)
    waveform = (levels * np.sin(2 * np.pi * tones * times + tones**2)).sum(0)
    return (0.5 * waveform / waveform.max() + random.normal(0, 1e-3, len(times))).astype("float32")


def record(path, waveform, rate=8000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, waveform, rate, **options)


def draw_shapes(folder, kinds, seed=0):
    """One image on black, and its caption beside it, for each (colour, shape)."""
    random = np.random.default_rng(seed)
    for index, (color, shape) in enumerate(kinds):
        image, (left, top) = Image.new("RGB", (40, 40)), random.integers(4, 12, 2)
        pen = ImageDraw.Draw(image)
        (pen.ellipse if shape == "circle" else pen.rectangle)(
            (left, top, left + 24, top + 24), COLORS[color]
        )
        write(folder / f"{index}.png", image)
        (folder / f"{index}.txt").write_text(f"A {color} {shape}.")
    return folder


def glyph(place, weight):
    """A bar for each slot, in a row of its own and in the column of its component."""
    pixels = np.full((32, 32), 255, np.uint8)
    for row, column in enumerate(place):
        pixels[3 + 10 * row : 9 + 10 * row, 3 + 10 * column : 4 + 10 * column + weight] = 0
    return pixels


def write_vgg(path, widths):
    random, state = torch.Generator().manual_seed(0), {}
    for index, inputs, outputs in zip(VGG16, [3, *widths], widths):
        kernel = torch.randn(outputs, inputs, 3, 3, generator=random)
        state[f"features.{index}.weight"] = kernel * (2 / 9 / inputs) ** 0.5
        state[f"features.{index}.bias"] = torch.full((outputs,), 0.1)
    save_file(state, path)
    return str(path)


def pictures(count, height, width, channels=3, seed=0):
    """Smooth random uint8 images."""
    coarse = torch.rand(
        count,
        channels,
        2 + height // 8,
        2 + width // 8,
        generator=torch.Generator().manual_seed(seed),
    )
    return (torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear") * 255).byte()

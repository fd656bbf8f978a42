"""Drawn data in every layout, and random weights in the shapes of the pretrained networks."""

import os
from pathlib import Path

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file
from torchvision.models import vgg

import pl_gans
from pl_gans.metrics.extractors import DINOV2
from tests.drawn import COLORS, SYLLABLES, VOICES, glyph, record, say, write


def write_jpegs(folder, count, size):
    """Up to fifty textured photos of this (width, height), linked under `count` names."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"{index:06d}.jpg"
        if index < 50:
            coarse = random.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize(size).save(path, quality=90)
        else:
            os.link(folder / f"{index % 50:06d}.jpg", path)
    return folder


def write_all(root):
    """About 200 files in each layout, but 14 recordings and 108 glyphs."""
    root = Path(root)
    for folder in ("domains/trainA", "domains/trainB", "classes/x", "classes/y"):
        write_jpegs(root / folder, 100, (500, 375))
    write_jpegs(root / "pairs", 200, (512, 256))
    for index, photo in enumerate(list(write_jpegs(root / "photos", 200, (500, 375)).iterdir())):
        photo.with_suffix(".txt").write_text(f"a {list(COLORS)[index % 3]} bird, number {index}")
    for weight in range(1, 5):
        for syllable, place in SYLLABLES.items():
            write(root / f"glyphs/{weight}/{syllable}.png", glyph(place, weight))
    for speaker, voice in VOICES.items():
        for index in range(7):
            record(root / f"voices/{speaker}/{index}.wav", say(index, *voice, 4, 16000), 16000)

    for name, plan in (("vgg16", "D"), ("vgg19", "E")):
        layers = vgg.make_layers(vgg.cfgs[plan])
        save_file(layers.state_dict(prefix="features."), root / f"{name}.safetensors")
    for name in ("inception_v3", "resnet18", DINOV2):
        save_file(timm.create_model(name).state_dict(), root / f"{name}.safetensors")
    encoders = pl_gans.DAMSMModule(299, backbone_weights=str(root / "inception_v3.safetensors"))
    encoders.learn_vocabulary(["a", "bird", "number", *COLORS, *map(str, range(200))])
    pl_gans.export(encoders, root / "encoders")

"""Small drawn sets in each layout, and stand-in weights. All are beside the `photos` folder."""

import shutil

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file

from pl_gans.data import draw_flowers

VGG16 = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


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
    return photos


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

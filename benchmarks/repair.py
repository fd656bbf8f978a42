"""Whether training on the second-order degradation helps with real JPEG damage.

    python -m benchmarks.repair photos/ second-order --out results/

It trains a small compact Real-ESRGAN on `photos/train/`. Each photo of `photos/val/` is shrunk four
times, saved by Pillow at quality 40, and enlarged again. Further flags go to `pl-gans fit`.
"""

import argparse
import io
from pathlib import Path

import torch
from PIL import Image
from torchvision.transforms.functional import center_crop, pil_to_tensor

import pl_gans
from benchmarks.learning import DEVICE, train
from pl_gans.losses import LPIPS
from pl_gans.transforms import resize, to_float

SIDE, SCALE, QUALITY = 640, 4, 40
SMALL = [
    "--preset=real-esrgan",
    "--model.width=32",
    "--model.blocks=8",
    "--model.discriminator_width=16",
    "--model.backbone=vgg16",
    "--model.optimization={generator: {lr: 1.0e-3}}",
    "--data.image_size=96",
    "--data.batch_size=4",
]


def damaged_pair(path):
    """The small JPEG and the original, each 1 x 3 x H x W."""
    large, file = center_crop(Image.open(path).convert("RGB"), [SIDE, SIDE]), io.BytesIO()
    large.resize((SIDE // SCALE,) * 2, Image.BICUBIC).save(file, "JPEG", quality=QUALITY)
    return pil_to_tensor(Image.open(file))[None], pil_to_tensor(large)[None]


def run(flags, root, degradation, steps, out):
    pairs, lpips = list(map(damaged_pair, sorted((root / "val").iterdir()))), LPIPS().to(DEVICE)

    @torch.no_grad()
    def mean_lpips(enlarge):
        sides = ((enlarge(small), large) for small, large in pairs)
        values = [lpips(*(to_float(part).to(DEVICE) for part in pair)) for pair in sides]
        return torch.stack(values).mean().item()

    bicubic = mean_lpips(lambda small: resize(small, SIDE, "bicubic"))
    model = train(
        [*SMALL, f"--data.root={root}", f"--data.degradation={degradation}", *flags],
        [steps],
        lambda model: {"lpips": mean_lpips(model.upscale), "bicubic": bicubic},
    )
    pl_gans.export(model, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.repair", description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("degradation", choices=("second-order", "bicubic"))
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, required=True, help="where the model is exported")
    options, flags = parser.parse_known_args()
    run(flags, **vars(options))

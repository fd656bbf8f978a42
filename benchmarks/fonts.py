"""Whether LF-Font and MX-Font draw unseen characters of unseen fonts better than simple guesses.

    python -m benchmarks.fonts lffont train/ test/ train/ipaexg.ttf --out results/

It trains a small model on the fonts in `train/`, with a tenth of the characters left out.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import lightning as L
import torch

import pl_gans
from benchmarks.fitting import QUIET
from pl_gans.media.glyph_sources import FontGlyphs
from pl_gans.media.glyphs import usual_face
from pl_gans.media.scripts import load_script
from pl_gans.metrics import ssim
from pl_gans.transforms import to_float

SIDE, REFERENCES, SCRIPT = 32, "三匠婆悟札烈章蜜", load_script("chinese")


def small_model(preset, steps, rate, adversarial):
    falling = {"kind": "linear", "start": steps * 2 // 3, "end": steps}
    rates = {"generator": {"lr": rate, "schedule": falling}, "classifier": {"lr": rate}}
    options = {"width": 8, "pixel_weight": 10, "seed": 0, "optimization": rates}
    options |= {"adversarial_weight": adversarial, "feature_weight": adversarial}
    if preset == "lffont":
        return pl_gans.LFFontModule(
            SIDE, factors=4, pairs=8, pretraining_steps=steps * 2 // 3, **options
        )
    readers = ("font", "component", "generated_font", "generated_component")
    options |= {f"{name}_weight": 0.1 for name in readers}
    return pl_gans.MXFontModule(SIDE, experts=3, max_components=4, references=2, **options)


def first_level(character):
    """Whether it is among the commonest characters of both GB 2312 and JIS X 0208."""
    chinese, japanese = (character.encode(name, "ignore") for name in ("gb2312", "euc_jp"))
    return b"\xb0" <= chinese < b"\xd8" and b"\xb0" <= japanese < b"\xd0"


def glyphs(path, characters):
    font = FontGlyphs(usual_face(path), SCRIPT, SIDE)
    return torch.stack([font[item] for item in characters])


def scores(drawn, true):
    drawn, true = torch.cat(drawn), torch.cat(true)
    error = (to_float(drawn) - to_float(true)).abs().mean()
    return {"ssim": round(ssim(drawn, true).mean().item(), 3), "l1": round(error.item(), 3)}


def compare(model, train, test, source, unseen):
    true, known = ([glyphs(path, unseen) for path in paths] for paths in (test, train))
    shown = [glyphs(path, REFERENCES) for path in test]
    theirs = [glyphs(path, REFERENCES) for path in train]
    nearest = [torch.stack([ssim(a, b).mean() for b in theirs]).argmax() for a in shown]
    drawn = [model.write(unseen, dict(zip(REFERENCES, item)), source) for item in shown]
    guesses = {
        "source glyph": [glyphs(source, unseen)] * len(test),
        "mean font": [torch.stack(known).float().mean(0).round().byte()] * len(test),
        "nearest training font": [known[number] for number in nearest],
        "model": drawn,
        "model, with another font's references": drawn[1:] + drawn[:1],
    }
    return {name: scores(guess, true) for name, guess in guesses.items()}


def run(preset, train, test, source, steps, rate, adversarial, out):
    train, test = (sorted(folder.iterdir()) for folder in (train, test))
    fonts = [FontGlyphs(usual_face(path), SCRIPT, SIDE) for path in (*train, *test)]
    simple = (item for item, parts in SCRIPT.addresses.items() if len(set(parts)) <= 4)
    shared = sorted(
        item for item in filter(first_level, simple) if all(item in font for font in fonts)
    )
    unseen, model = "".join(shared[::10]), small_model(preset, steps, rate, adversarial)
    with tempfile.TemporaryDirectory() as folder:
        for path in train:
            Path(folder, path.name).symlink_to(path.resolve())
            Path(folder, path.name).with_suffix(".txt").write_text(
                "".join(set(shared) - set(unseen))
            )
        data = pl_gans.FontDataModule(
            folder, 4, SIDE, held_out=0, source=source.name, max_characters=7000
        )
        started = time.process_time()
        L.Trainer(max_steps=steps, precision="bf16-mixed", devices=1, **QUIET).fit(model, data)
    spent = {"steps": steps, "seconds": round(time.process_time() - started)}
    pl_gans.export(model, out)
    # LF-Font cannot draw a component that no training character has.
    learned = {part for item in set(shared) - set(unseen) for part in SCRIPT.addresses[item]}
    drawable = "".join(item for item in unseen if learned.issuperset(SCRIPT.addresses[item]))
    counts = {"shared": len(shared), "unseen": len(unseen), "scored": len(drawable)}
    print(json.dumps(spent | counts | compare(model, train, test, source, drawable)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.fonts", description=__doc__)
    parser.add_argument("preset", choices=("lffont", "mxfont"))
    for name in ("train", "test", "source"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--rate", type=float, default=6e-4, help="of all but the discriminator")
    parser.add_argument(
        "--adversarial", type=float, default=1, help="also weights feature matching"
    )
    parser.add_argument("--out", type=Path, required=True, help="where the model is exported")
    torch.set_num_threads(1)
    run(**vars(parser.parse_args()))

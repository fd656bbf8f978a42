"""Each family at its published size, and FastGAN at others. Paths are those of `inputs.py`."""

from collections.abc import Callable
from typing import NamedTuple

from tests.drawn import SYLLABLES, pictures, say


class Case(NamedTuple):
    """Flags of `pl-gans fit`, and `use(model, count)`, which runs inference on `count` inputs.

    The pattern of updates repeats after `cycle` steps.
    """

    flags: str
    use: Callable
    cycle: int = 1


def sample(model, count):
    model.sample(count, seed=0)


def translate(side, **options):
    return lambda model, count: model.translate(pictures(count, side, side), **options)


def upscale(model, count):
    model.upscale(pictures(count, 48, 48))


def match(model, count):
    model.match(pictures(count, 299, 299), "a red bird")


def draw(model, count):
    model.draw(["a red bird"] * count, seed=0)


def write(model, count):
    references = dict(zip(model.script.cover(among=SYLLABLES), pictures(9, 128, 128, 1)))
    model.write("".join(list(SYLLABLES)[:count]), references)


def write_from_source(model, count):
    glyphs = dict(zip(SYLLABLES, pictures(len(SYLLABLES), 128, 128, 1)))
    model.write("".join(list(glyphs)[:count]), dict(list(glyphs.items())[::4]), glyphs)


def convert(**options):
    """An input is a second of speech."""
    return lambda model, count: model.convert(say(0, 110, 0.3, count, 16000), 16000, **options)


def resynthesise(model, count):
    model.resynthesise(say(0, 110, 0.3, count, 16000), 16000)


PHOTOS, VOICES = "--data.root=photos", "--data.root=voices"
VGG16 = "--model.lpips_weights=vgg16.safetensors"
VGG19 = f"{VGG16} --model.backbone_weights=vgg19.safetensors"
PHOTO, SIFID = "--data.root=photos/000000.jpg", "--model.sifid_weights=inception_v3.safetensors"
INCEPTION = "--model.backbone_weights=inception_v3.safetensors"
ENCODERS = f"{INCEPTION} --model.encoders=encoders"
KOREAN = "--data.root=glyphs --data.script=korean"
CASES = {
    "fastgan": Case(PHOTOS, sample),
    "fastgan, 128 px": Case(f"{PHOTOS} --data.image_size=128", sample),
    "fastgan, 512 px": Case(f"{PHOTOS} --data.image_size=512", sample),
    "fastgan, 1024 px": Case(f"{PHOTOS} --data.image_size=1024", sample),
    "fastgan, batch 1": Case(f"{PHOTOS} --data.batch_size=1", sample),
    "fastgan, batch 32": Case(f"{PHOTOS} --data.batch_size=32", sample),
    "projected-gan": Case(f"{PHOTOS} --model.backbone_weights=resnet18.safetensors", sample),
    "dcgan": Case(PHOTOS, sample),
    "stylegan2": Case(PHOTOS, sample, cycle=16),
    "stylegan2, 64 px": Case(
        f"{PHOTOS} --data.image_size=64 --model.width=16 --data.batch_size=8", sample, cycle=16
    ),
    "pix2pix": Case(f"--data.root=pairs {VGG16}", translate(256)),
    "cyclegan": Case("--data.root=domains", translate(256)),
    "stargan": Case("--data.root=classes", translate(128, to="y"), cycle=5),
    "srgan": Case(f"{PHOTOS} {VGG19} --model.pretraining_steps=0", upscale),
    "real-esrgan": Case(f"{PHOTOS} {VGG19} --model.pretraining_steps=0", upscale),
    "real-esrgan, pretraining": Case(f"{PHOTOS} {VGG19}", upscale),
    "csd": Case(f"{PHOTOS} {VGG19} --model.pretraining_steps=0", upscale),
    "csd, batch 1": Case(
        f"{PHOTOS} {VGG19} --model.pretraining_steps=0 --data.batch_size=1 --model.negatives=1",
        upscale,
    ),
    # A pyramid that begins with the size and width at which the published one ends.
    "singan": Case(f"{PHOTO} --model.min_size=186 --model.width=128 {SIFID}", sample),
    "singan, 96 px": Case(f"{PHOTO} --model.min_size=96 --model.width=64 {SIFID}", sample),
    "damsm": Case(f"{PHOTOS} {INCEPTION}", match),
    "attngan": Case(f"{PHOTOS} {ENCODERS}", draw),
    "dmfont": Case("--data.root=glyphs", write),
    "lffont": Case(f"{KOREAN} --model.pretraining_steps=100000", write_from_source),
    "mxfont": Case(KOREAN, write_from_source),
    "maskcyclegan-vc": Case(VOICES, convert()),
    "hifigan": Case(VOICES, resynthesise),
    "adain-vc": Case(VOICES, convert(references="voices/high/0.wav")),
}
# For slow CPUs.
SMALL_BATCHES = {"dmfont": 1, "hifigan": 4, "damsm": 8, "adain-vc": 32}
SMALL_BATCHES |= dict.fromkeys(("stargan", "attngan", "lffont", "mxfont", "real-esrgan"), 2)
CASES |= {
    f"{name}, batch {size}": CASES[name]._replace(
        flags=f"{CASES[name].flags} --data.batch_size={size}"
    )
    for name, size in SMALL_BATCHES.items()
}


def flags(name, *more):
    """For a run that only trains."""
    quiet = ["--fid=null", "--grid=null", "--trainer.devices=1"]
    return [f"--preset={name.split(',')[0]}", *quiet, *CASES[name].flags.split(), *more]

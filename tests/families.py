"""The recipes that the contract suite checks. A new family joins by adding a line."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pl_gans
from tests.drawn import pictures, say


@dataclass
class Data:
    """A DataModule, its folder among the drawn sets, and the options that make it tiny."""

    kind: type
    folder: str
    options: dict = field(
        default_factory=lambda: {"batch_size": 4, "image_size": 32, "load_size": 40}
    )


@dataclass
class Family:
    """A tiny version of a preset.

    `reaches` maps each logged loss term to the networks that it must train, and no others. `use`
    gives a trained model's results. `lacks` names the checks that do not apply.
    """

    kind: type
    options: dict
    source: Data
    reaches: dict
    use: Callable
    lacks: tuple = ()

    def tiny(self, photos):
        """Options that are paths lie among the drawn sets."""
        return {"seed": 1, "width": 2} | {
            key: str(Path(photos).parent / value) if isinstance(value, Path) else value
            for key, value in self.options.items()
        }

    @property
    def optimizer(self):
        return next(iter(self.reaches)).split("/")[0]

    def build(self, photos, **options):
        return self.kind(**self.tiny(photos) | options)

    def root(self, photos):
        return Path(photos).parent / self.source.folder

    def data(self, photos, **options):
        return self.source.kind(self.root(photos), **self.source.options | options)


FOLDER = Data(pl_gans.ImageFolderDataModule, "photos")
PAIRS = Data(pl_gans.PairedImageDataModule, "pairs")
DOMAINS = Data(pl_gans.UnpairedImageDataModule, "domains")
CLASSES = Data(pl_gans.LabelledImageDataModule, "classes")
CROPS = Data(
    pl_gans.SuperResolutionDataModule,
    "large",
    {"batch_size": 4, "image_size": 32, "crops_per_epoch": 12},
)
DAMAGED = Data(CROPS.kind, "large", CROPS.options | {"degradation": "second-order", "pool_size": 8})
SINGLE = Data(
    pl_gans.SingleImageDataModule, "photos/00000.png", {"image_size": 24, "epoch_length": 3}
)
CAPTIONS = Data(pl_gans.CaptionedImageDataModule, "shapes")
GLYPHS = Data(
    pl_gans.FontDataModule,
    "glyphs",
    {"batch_size": 4, "image_size": 32, "episodes_per_epoch": 12, "validation_episodes": 4},
)
KOREAN = Data(pl_gans.FontDataModule, "glyphs", GLYPHS.options | {"script": "korean"})
SPEECH = {"batch_size": 4, "frames": 24, "bins": 16}
MEL = Data(pl_gans.SpeechDataModule, "voices", SPEECH | {"sample_rate": 8000})
WORLD = Data(pl_gans.SpeechDataModule, "voices", SPEECH | {"features": "world"})
FINE_MEL = Data(pl_gans.SpeechDataModule, "voices", MEL.options | {"features": "fine-mel"})

SEGMENTS = Data(
    pl_gans.WaveformDataModule,
    "voices",
    {"batch_size": 4, "segment_length": 256, "sample_rate": 8000, "held_out": 0.15},
)


def terms(generator, discriminator=""):
    pairs = ("generator", generator), ("discriminator", discriminator)
    return {f"{network}/{term}": {network} for network, names in pairs for term in names.split()}


def sample(model):
    return model.sample(3, seed=2)


def translate(model):
    return model.translate(pictures(2, 33, 50))


def upscale(model):
    return model.upscale(pictures(2, 9, 14))


def draw(model):
    return model.draw(["a red circle", "blue square"], seed=2)


def write(model):
    return model.write("각난", dict(zip("간낙", pictures(2, 32, 32, 1))))


def write_from_source(model):
    references, sources = pictures(4, 32, 32, 1).split(2)
    return model.write("각난", dict(zip("간낙", references)), dict(zip("각난", sources)))


def convert(model, *references):
    return model.convert(say(9, 110, 0.3, 0.3), 8000, *references)


SMALL = {"image_size": 32}
LATENT = SMALL | {"latent_size": 8}
PROJECTED = LATENT | {"backbone": "test_resnet", "backbone_weights": Path("resnet.safetensors")}
BLOCK = SMALL | {"blocks": 1}
UPSCALING = BLOCK | {"lpips": False, "backbone_weights": Path("vgg.safetensors")}
ENCODED = SMALL | {"encoders": Path("encoders")}
VOICE_TERMS = terms(
    "adversarial second_adversarial cycle identity", "adversarial second_adversarial"
)
FAMILIES = {
    "fastgan": Family(
        pl_gans.FastGANModule,
        LATENT,
        FOLDER,
        terms("adversarial", "adversarial reconstruction"),
        sample,
    ),
    "fastgan-gp": Family(
        pl_gans.FastGANModule,
        LATENT | {"penalty": "wgan-gp", "critic_steps": 2, "augment": "ada"},
        FOLDER,
        terms("adversarial", "adversarial reconstruction penalty"),
        sample,
    ),
    "projected-gan": Family(
        pl_gans.FastGANModule,
        PROJECTED | {"head_width": 4, "patch_weight": 6.0, "augment": ["translation"]},
        FOLDER,
        terms("adversarial patches", "adversarial"),
        sample,
    ),
    "dcgan": Family(
        pl_gans.DCGANModule, LATENT, FOLDER, terms("adversarial", "adversarial"), sample
    ),
    "wgan-gp": Family(
        pl_gans.DCGANModule,
        LATENT | {"loss": "wasserstein", "penalty": "wgan-gp", "critic_steps": 2},
        FOLDER,
        terms("adversarial", "adversarial penalty"),
        sample,
    ),
    "stylegan2": Family(
        pl_gans.StyleGAN2Module,
        LATENT | {"max_width": 8, "r1_every": 2, "path_length_every": 2, "augment_horizon": 40},
        FOLDER,
        terms("adversarial path_length", "adversarial r1"),
        sample,
    ),
    "pix2pix": Family(
        pl_gans.Pix2PixModule,
        SMALL | {"lpips": False},
        PAIRS,
        terms("adversarial l1", "adversarial"),
        translate,
    ),
    "cyclegan": Family(
        pl_gans.CycleGANModule,
        BLOCK | {"history_size": 6},
        DOMAINS,
        terms("adversarial cycle identity", "adversarial"),
        translate,
    ),
    "stargan": Family(
        pl_gans.StarGANModule,
        BLOCK | {"critic_steps": 2},
        CLASSES,
        terms("adversarial classification cycle", "adversarial classification penalty"),
        lambda model: model.translate(pictures(2, 33, 50), to="y"),
    ),
    "srgan": Family(
        pl_gans.SRGANModule,
        UPSCALING | {"pretraining_steps": 1},
        CROPS,
        terms("pixel adversarial feature", "adversarial"),
        upscale,
        lacks=("fid",),
    ),
    "srgan-compact": Family(
        pl_gans.SRGANModule,
        UPSCALING | {"recipe": "compact"},
        CROPS,
        terms("pixel adversarial feature variation", "adversarial"),
        upscale,
        lacks=("fid",),
    ),
    "real-esrgan": Family(
        pl_gans.RealESRGANModule,
        UPSCALING | {"pretraining_steps": 1},
        DAMAGED,
        terms("pixel adversarial feature", "real fake"),
        upscale,
        lacks=("fid",),
    ),
    "csd": Family(
        pl_gans.CSDModule,
        UPSCALING | {"width": 8, "negatives": 2, "pretraining_steps": 1},
        CROPS,
        terms("teacher student contrastive"),
        upscale,
        lacks=("fid", "micro-batches"),
    ),
    "singan": Family(
        pl_gans.SinGANModule,
        {
            "min_size": 12,
            "steps_per_level": 3,
            "critic_steps": 2,
            "generator_steps": 2,
            "sifid": False,
        },
        SINGLE,
        terms("adversarial reconstruction", "adversarial penalty"),
        sample,
        lacks=("fid", "micro-batches", "batches", "onnx"),
    ),
    "damsm": Family(
        pl_gans.DAMSMModule,
        SMALL | {"width": 8, "backbone": "small"},
        CAPTIONS,
        {f"text/{term}": {"text_encoder", "image_encoder"} for term in ("words", "sentence")},
        lambda model: model.match(pictures(2, 33, 50), ["a red circle", "blue square"]),
        lacks=("fid", "micro-batches", "onnx", "images"),
    ),
    "attngan": Family(
        pl_gans.AttnGANModule,
        ENCODED | {"blocks": 1},
        CAPTIONS,
        terms("adversarial kl matching", "adversarial"),
        draw,
        lacks=("micro-batches", "onnx"),
    ),
    "attngan-multiscale": Family(
        pl_gans.AttnGANModule,
        ENCODED | {"variant": "multiscale"},
        CAPTIONS,
        terms("adversarial matching", "adversarial"),
        draw,
        lacks=("micro-batches", "onnx"),
    ),
    "dmfont": Family(
        pl_gans.DMFontModule,
        SMALL,
        GLYPHS,
        terms("adversarial feature pixel generated_classification", "adversarial")
        | {"generator/classification": {"generator", "classifier"}},
        write,
        lacks=("fid", "onnx"),
    ),
    "lffont": Family(
        pl_gans.LFFontModule,
        SMALL | {"factors": 3, "pairs": 8, "pretraining_steps": 1},
        KOREAN,
        terms("adversarial feature pixel generated_classification consistency", "adversarial")
        | {"generator/classification": {"generator", "classifier"}},
        write_from_source,
        lacks=("fid", "onnx"),
    ),
    "mxfont": Family(
        pl_gans.MXFontModule,
        SMALL | {"experts": 2, "max_components": 3, "references": 2},
        KOREAN,
        terms("adversarial feature pixel experts halves", "adversarial")
        | terms("generated_font generated_component")
        | {f"generator/{term}": {"generator", "classifier"} for term in ("font", "component")},
        write_from_source,
        lacks=("fid", "onnx"),
    ),
    "cyclegan-vc2": Family(
        pl_gans.CycleGANVCModule,
        {"blocks": 1, "masking": False, "identity_steps": 5},
        WORLD,
        VOICE_TERMS,
        convert,
        lacks=("fid", "onnx", "images"),
    ),
    "maskcyclegan-vc": Family(
        pl_gans.CycleGANVCModule,
        {"blocks": 1, "masked_frames": 8, "identity_steps": 5},
        MEL,
        VOICE_TERMS,
        convert,
        lacks=("fid", "onnx", "images"),
    ),
    "adain-vc": Family(
        pl_gans.AdaINVCModule,
        {"width": 8, "kl_steps": 5},
        FINE_MEL,
        terms("reconstruction kl"),
        lambda model: convert(model, (say(8, 220, 1.0), 8000)),
        lacks=("fid", "onnx", "images"),
    ),
    "adain-vc-mel": Family(
        pl_gans.AdaINVCModule,
        {"width": 8, "kl_steps": 5},
        MEL,
        terms("reconstruction kl"),
        lambda model: convert(model, (say(8, 220, 1.0), 8000)),
        lacks=("fid", "onnx", "images"),
    ),
    "hifigan": Family(
        pl_gans.HiFiGANModule,
        {
            "width": 16,
            "sample_rate": 8000,
            "features": {"bins": 16, "n_fft": 512, "window_length": 512, "hop_length": 128},
            "layers": {"rates": [16, 8], "block_kernels": [3], "dilations": [[1, 3]]},
            "discriminator_width": 1,
        },
        SEGMENTS,
        terms("adversarial feature mel", "adversarial"),
        lambda model: model.resynthesise(say(9, 110, 0.3, 0.3), 8000),
        lacks=("fid", "images"),
    ),
}
# A name of the form "preset+variant" checks another mode of that preset.
FAMILIES |= {
    f"{name}+classes": replace(
        FAMILIES[name], options=FAMILIES[name].options | {"conditional": True}, source=CLASSES
    )
    for name in ("fastgan", "stylegan2")
}
FAMILIES["projected-gan+paper"] = replace(
    FAMILIES["projected-gan"], options=PROJECTED, reaches=terms("adversarial", "adversarial")
)


def having(part):
    return [name for name, family in FAMILIES.items() if part not in family.lacks]


def representative(names):
    """Code is generated for three families, unless `make test-families` asks for all."""
    chosen = ("fastgan-gp", "cyclegan", "stargan")
    return [name for name in names if name in chosen or os.environ.get("ALL_FAMILIES")]

"""Opens checkpoints and exports."""

import inspect
from importlib import import_module
from typing import Any

from pl_gans.core.module import GANModule
from pl_gans.core.saved import SavedModel, read_model
from pl_gans.errors import InputError
from pl_gans.files import PathLike

# A file names one of these, and never a path to import.
FAMILIES = {
    "adain-vc": "AdaINVCModule",
    "attngan": "AttnGANModule",
    "csd": "CSDModule",
    "cyclegan": "CycleGANModule",
    "cyclegan-vc": "CycleGANVCModule",
    "damsm": "DAMSMModule",
    "dcgan": "DCGANModule",
    "dmfont": "DMFontModule",
    "fastgan": "FastGANModule",
    "pix2pix": "Pix2PixModule",
    "singan": "SinGANModule",
    "srgan": "SRGANModule",
    "stargan": "StarGANModule",
}


def load(source: PathLike, **options: Any) -> Any:
    """Open a trained model, on the CPU and in eval mode. No code in the file is ever run.

    To fine-tune, pass the result to a new `Trainer.fit`: it starts at step 0, with new optimizers
    and, from an export, a new discriminator.

    Args:
        source: A checkpoint, a run's folder, an exported folder, or the id of one on the Hugging
            Face hub.
        options: Constructor arguments to change, such as `freeze_discriminator=2`.
    """
    return build(read_model(source), **options)


def build(saved: SavedModel, **options: Any) -> Any:
    """The module that `saved` describes, with its weights."""
    kind = family_class(saved.family)
    known = inspect.signature(kind).parameters
    model = kind(**{key: value for key, value in saved.options.items() if key in known} | options)
    load_weights(model, saved)
    return model.eval()


def family_class(family: str) -> type[GANModule]:
    if family not in FAMILIES:
        raise InputError(
            f"The file holds a model of the family {family!r}, which is not built in. Open it "
            "with your own class's `load_from_checkpoint`."
        )
    return getattr(import_module("pl_gans"), FAMILIES[family])


def load_weights(model: GANModule, saved: SavedModel) -> None:
    """Fill `model`, strictly. It may differ from the saved one in all but its structure."""
    model.check_fits(saved.family, saved.options)
    try:
        model.load_networks(saved.state, inference_only=saved.exported)
    except RuntimeError as error:
        model.check_fits(saved.family, saved.options, saved.state)
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"The saved weights do not fit the saved options: {reason}") from error

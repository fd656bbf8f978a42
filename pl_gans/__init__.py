"""GAN components for PyTorch Lightning.

Names are imported on first use, so that the command line can answer before torch has loaded.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pl_gans.models.registry import built_in

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule as GANModule
    from pl_gans.core.options import Exported as Exported
    from pl_gans.core.options import Fixed as Fixed
    from pl_gans.core.options import FixedInRun as FixedInRun
    from pl_gans.data import *  # noqa: F403
    from pl_gans.exporting import export as export
    from pl_gans.loading import load as load
    from pl_gans.models.built_in import *  # noqa: F403

_DATA = (
    "CaptionedImage Font ImageFolder LabelledImage PairedImage SingleImage Speech SuperResolution "
    "UnpairedImage Waveform"
)
_HOMES = {
    "GANModule": "pl_gans.core.module",
    "export": "pl_gans.exporting",
    "load": "pl_gans.loading",
    **dict.fromkeys(("Exported", "Fixed", "FixedInRun"), "pl_gans.core.options"),
    **{f"{name}DataModule": "pl_gans.data" for name in _DATA.split()},
    **{point.attr: point.module for point in built_in().values()},
}
_PACKAGES = ("callbacks", "data", "errors", "layers", "losses", "metrics", "tasks", "transforms")

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_PACKAGES])

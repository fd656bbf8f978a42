"""GAN components for PyTorch Lightning.

Names are imported on first use, so that the command line can answer before torch has loaded.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule
    from pl_gans.data.image_folder import ImageFolderDataModule
    from pl_gans.exporting import export
    from pl_gans.loading import load
    from pl_gans.models.fastgan.module import FastGANModule

__all__ = ["FastGANModule", "GANModule", "ImageFolderDataModule", "export", "load"]

_HOMES = {
    "FastGANModule": "models.fastgan.module",
    "GANModule": "core.module",
    "ImageFolderDataModule": "data.image_folder",
    "export": "exporting",
    "load": "loading",
}
_PACKAGES = ("callbacks", "data", "errors", "layers", "losses", "metrics", "transforms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_PACKAGES])

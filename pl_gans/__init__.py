"""GAN components for PyTorch Lightning.

Names are imported on first use, so that the command line can answer before torch has loaded.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule as GANModule
    from pl_gans.data.captioned import CaptionedImageDataModule as CaptionedImageDataModule
    from pl_gans.data.fonts import FontDataModule as FontDataModule
    from pl_gans.data.image_folder import ImageFolderDataModule as ImageFolderDataModule
    from pl_gans.data.labelled import LabelledImageDataModule as LabelledImageDataModule
    from pl_gans.data.single_image import SingleImageDataModule as SingleImageDataModule
    from pl_gans.data.speech import SpeechDataModule as SpeechDataModule
    from pl_gans.data.super_resolution import SuperResolutionDataModule as SuperResolutionDataModule
    from pl_gans.data.translation import PairedImageDataModule as PairedImageDataModule
    from pl_gans.data.translation import UnpairedImageDataModule as UnpairedImageDataModule
    from pl_gans.exporting import export as export
    from pl_gans.loading import load as load
    from pl_gans.models.adain_vc.module import AdaINVCModule as AdaINVCModule
    from pl_gans.models.attngan.damsm import DAMSMModule as DAMSMModule
    from pl_gans.models.attngan.module import AttnGANModule as AttnGANModule
    from pl_gans.models.csd.module import CSDModule as CSDModule
    from pl_gans.models.cyclegan.module import CycleGANModule as CycleGANModule
    from pl_gans.models.cyclegan_vc.module import CycleGANVCModule as CycleGANVCModule
    from pl_gans.models.dcgan.module import DCGANModule as DCGANModule
    from pl_gans.models.dmfont.module import DMFontModule as DMFontModule
    from pl_gans.models.fastgan.module import FastGANModule as FastGANModule
    from pl_gans.models.pix2pix.module import Pix2PixModule as Pix2PixModule
    from pl_gans.models.singan.module import SinGANModule as SinGANModule
    from pl_gans.models.srgan.module import SRGANModule as SRGANModule
    from pl_gans.models.stargan.module import StarGANModule as StarGANModule

_HOMES = {
    "AdaINVCModule": "models.adain_vc.module",
    "AttnGANModule": "models.attngan.module",
    "CSDModule": "models.csd.module",
    "CaptionedImageDataModule": "data.captioned",
    "CycleGANModule": "models.cyclegan.module",
    "CycleGANVCModule": "models.cyclegan_vc.module",
    "DAMSMModule": "models.attngan.damsm",
    "DCGANModule": "models.dcgan.module",
    "DMFontModule": "models.dmfont.module",
    "FastGANModule": "models.fastgan.module",
    "FontDataModule": "data.fonts",
    "GANModule": "core.module",
    "ImageFolderDataModule": "data.image_folder",
    "LabelledImageDataModule": "data.labelled",
    "PairedImageDataModule": "data.translation",
    "Pix2PixModule": "models.pix2pix.module",
    "SRGANModule": "models.srgan.module",
    "SinGANModule": "models.singan.module",
    "SingleImageDataModule": "data.single_image",
    "SpeechDataModule": "data.speech",
    "StarGANModule": "models.stargan.module",
    "SuperResolutionDataModule": "data.super_resolution",
    "UnpairedImageDataModule": "data.translation",
    "export": "exporting",
    "load": "loading",
}
__all__ = sorted(_HOMES)
_PACKAGES = ("callbacks", "data", "errors", "layers", "losses", "metrics", "transforms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_PACKAGES])

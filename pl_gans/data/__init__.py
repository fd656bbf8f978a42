"""DataModules, and the readers that they share."""

from pl_gans.data.captioned import CaptionedImageDataModule
from pl_gans.data.drawn import draw_flowers
from pl_gans.data.fonts import FontDataModule
from pl_gans.data.image_folder import ImageFolderDataModule
from pl_gans.data.labelled import LabelledImageDataModule
from pl_gans.data.single_image import SingleImageDataModule
from pl_gans.data.speech import SpeechDataModule
from pl_gans.data.super_resolution import SuperResolutionDataModule
from pl_gans.data.translation import PairedImageDataModule, UnpairedImageDataModule
from pl_gans.data.waveforms import WaveformDataModule
from pl_gans.media.audio import read_audio
from pl_gans.media.reading import read_image
from pl_gans.media.scripts import covering_characters

__all__ = [
    "CaptionedImageDataModule",
    "FontDataModule",
    "ImageFolderDataModule",
    "LabelledImageDataModule",
    "PairedImageDataModule",
    "SingleImageDataModule",
    "SpeechDataModule",
    "SuperResolutionDataModule",
    "UnpairedImageDataModule",
    "WaveformDataModule",
    "covering_characters",
    "draw_flowers",
    "read_audio",
    "read_image",
]

"""DataModules, and the image reader that they share."""

from pl_gans.data.drawn import draw_flowers
from pl_gans.data.image_folder import ImageFolderDataModule
from pl_gans.media.reading import read_image

__all__ = ["ImageFolderDataModule", "draw_flowers", "read_image"]

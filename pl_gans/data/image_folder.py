"""The DataModule for a folder of unlabelled images."""

from dataclasses import dataclass

from pl_gans.data.images import ImageDataModule
from pl_gans.data.tables import Split
from pl_gans.media.store import ImageStore


@dataclass(eq=False)
class ImageFolderDataModule(ImageDataModule):
    """Every image in a folder tree, as "image". Subfolders are searched, and their names ignored.

    Nothing is held out: `Trainer.validate`, `test` and `predict` get all images in order, cut from
    the centre of `load_size`. `ImageDataModule` and `BaseDataModule` describe the options.
    """

    def read(self) -> dict[str, Split]:
        table = self.folder_table(self.folder, "image")
        self.check_files(enough=bool(table))
        return {name: Split([table]) for name in ("train", "val", "test")}

    @property
    def store(self) -> ImageStore:
        """The decoded images."""
        return self.splits["train"].column("image").values

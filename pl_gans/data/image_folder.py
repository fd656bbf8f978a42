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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validation_limit: float | None = None

    def read(self) -> dict[str, Split]:
        table = self.folder_table(self.folder, "image")
        self.check_files(enough=bool(table))
        return {name: Split([table]) for name in ("train", "val", "test")}

    @property
    def store(self) -> ImageStore:
        """The decoded images."""
        return self.splits["train"].column("image").values

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        # Validating on the training images at each of these short epochs would only cost time.
        inherited = type(self).val_dataloader is ImageFolderDataModule.val_dataloader
        if self.trainer and stage == "fit" and inherited:
            self._validation_limit = self.trainer.limit_val_batches
            self.trainer.limit_val_batches = 0

    def teardown(self, stage: str | None = None) -> None:
        if self.trainer and self._validation_limit is not None:
            self.trainer.limit_val_batches, self._validation_limit = self._validation_limit, None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

"""Upscaling by a slimmable network, at the student's width or at the teacher's."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import eval_view
from pl_gans.media.reading import Half
from pl_gans.tasks import Upscaler
from pl_gans.tasks.images import ImageSource, Shape
from pl_gans.tasks.mapping import Results, Tiling
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.tasks.upscaler import Format


class _AtWidth(nn.Module):
    def __init__(self, network: nn.Module, width: int) -> None:
        super().__init__()
        self.network, self.width = network, width

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images, self.width)


class SlimmableUpscaler(Upscaler):
    """An `Upscaler` whose generator also takes a width: the student's or the teacher's."""

    def __init__(
        self,
        generator: nn.Module,
        low_shape: Shape,
        scale: int,
        tiling: Tiling | None,
        widths: tuple[int, int],
    ) -> None:
        super().__init__(generator, low_shape, scale, tiling)
        self.widths = dict(zip(("student_", "teacher_"), widths))

    def scored_networks(self) -> Mapping[str, nn.Module]:
        view = eval_view(self.generator)
        return {prefix: _AtWidth(view, width) for prefix, width in self.widths.items()}

    def network(self, teacher: bool = False) -> nn.Module:
        if teacher and len(set(self.widths.values())) == 1:
            raise InputError("This model has one width only, as an exported student does.")
        return self.scored_networks()["teacher_" if teacher else "student_"]

    def upscale(
        self,
        images: ImageSource,
        tile: int | None = None,
        ensemble: bool = False,
        teacher: bool = False,
    ) -> Results:
        """As `Upscaler.upscale`, by the student or, if asked, by the `teacher`."""
        return self.enlarge(self.network(teacher), images, tile, ensemble)

    def generate_files(
        self,
        input: Path,
        out: Path = SAMPLES,
        format: Format = "png",
        ensemble: bool = False,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        tile: int | None = None,
        overwrite: bool = False,
        teacher: bool = False,
    ) -> None:
        """Enlarge files. Each keeps its transparency and its colour profile.

        Args:
            teacher: Use the teacher's full width, in place of the student.
        """
        self.enlarge_files(
            self.network(teacher), input, out, format, ensemble, half, image_size, tile, overwrite
        )

"""Images from images of the same size: one way, or both ways between two domains."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.errors import require_choice
from pl_gans.layers import eval_view, with_training_behaviour
from pl_gans.media.reading import Half
from pl_gans.metrics import Comparison, psnr, ssim
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Task, input_counts, unseen_inputs
from pl_gans.tasks.images import ImageSource, Shape, side_by_side
from pl_gans.tasks.mapping import (
    Results,
    Side,
    Tiling,
    at_trained_scale,
    each_batch,
    translate_files,
)
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.transforms import to_float, to_uint8, whole_size

Mode = Literal["paper", "eval"]
Domain = Literal["a", "b"]
DIRECTIONS: tuple[tuple[Domain, Domain], ...] = (("a", "b"), ("b", "a"))


def _trained_size(data: Mapping[str, Any], shape: Shape) -> tuple[int, int] | None:
    """The size at which training saw a whole picture, if that is known."""
    return whole_size(shape[1:], data["load_size"]) if data.get("load_size") else None


class Translator(Task):
    """Translates images of any size with one generator, trained on "input" and "target" pairs.

    Args:
        generator: From N x C x H x W to N x C' x H x W, both in [-1, 1].
        input_shape: (C, H, W) in training.
        target_shape: (C', H, W) in training.
        mode: The default of `translate`, and what scores and ONNX use.
        tiling: The sizes that the generator takes; by default multiples of the training size's.
    """

    methods = ("translate",)
    real_key = "target"

    def __init__(
        self,
        generator: nn.Module,
        input_shape: Shape,
        target_shape: Shape,
        mode: Mode = "eval",
        tiling: Tiling | None = None,
    ) -> None:
        super().__init__(generator)
        self.generator, self.mode = generator, mode
        self.image_shapes = {"input": input_shape, "target": target_shape}
        self.tiling = tiling or Tiling.for_size(input_shape[1:])

    @property
    def sides(self) -> tuple[Side, Side]:
        first, second = (
            Side.of(self.data, key, shape[0]) for key, shape in self.image_shapes.items()
        )
        return first, second

    def network(self, mode: str | None = None, seed: int = 0) -> nn.Module:
        require_choice("mode", mode := mode or self.mode, ("paper", "eval"))
        self._refresh()
        return (
            with_training_behaviour(self.generator, seed)
            if mode == "paper"
            else eval_view(self.generator)
        )

    def translate(
        self,
        images: ImageSource,
        seed: int = 0,
        mode: Mode | None = None,
        tile: int = 1024,
        rescale: bool = True,
    ) -> Results:
        """Results on the CPU, each of its input's size and independent of the others.

        uint8 gives uint8, and floats give floats.

        Args:
            images: N x C x H x W, as uint8 or as floats in [-1, 1]; or one or more files.
            seed: Fixes the dropout masks of the paper's procedure.
            mode: "paper" keeps dropout on and normalises each image by its own statistics; "eval"
                is plain eval mode. By default it is the module's.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
            rescale: Translate an input that is far larger than those in training at their scale,
                and enlarge the result.
        """
        run = partial(self.tiling.run, self.network(mode, seed), tile=tile)
        size = _trained_size(self.data, self.image_shapes["input"]) if rescale else None
        with self.inferring():
            return each_batch(
                images,
                self.sides[0],
                self.reference.device,
                lambda batch, _: at_trained_scale(run, batch, size, self.sides, keeps_detail=False),
            )

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        deep = any(side.form for side in self.sides)
        source, target = (batch[key] if deep else to_uint8(batch[key]) for key in self.image_shapes)
        output = torch.as_tensor(self.translate(to_float(source) if deep else source)).to(
            target.device
        )
        scores = {"l1": (to_float(output) - to_float(target)).abs().mean((1, 2, 3))}
        levels = to_uint8(output), to_uint8(target)
        scores |= {"psnr": psnr(*levels), "ssim": ssim(*levels)}
        if "lpips" in pretrained:
            scores["lpips"] = pretrained["lpips"].measure(output, target)
        return scores

    def predict(self, batch: Batch, seed: int) -> Results:
        return self.translate(batch["input"] if self.sides[0].form else to_uint8(batch["input"]))

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        source, target = (
            examples.held_out_first(key).first(count).whole() for key in self.image_shapes
        )
        return side_by_side([source, self.translate(source, seed), target])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        inputs, held = unseen_inputs(examples, "input", count)
        fake = inputs.mapped(partial(self.translate, seed=seed))
        return {
            "": Comparison(examples.training("target"), fake, input_counts(held, inputs.length))
        }

    def card(self) -> Card:
        return Card(
            "image-to-image",
            "It translates images of any size, and was trained at {1} x {2}.".format(
                *self.image_shapes["input"]
            ),
            'images = model.translate("input.png")  # 1 x C x H x W',
        )

    def graphs(self) -> list[Graph]:
        note = f", in {self.mode!r} mode,"
        return [self.tiling.graph("model", self.network(), self.sides[0].channels, note)]

    def generate_files(
        self,
        input: Path,
        out: Path = SAMPLES,
        seed: int = 0,
        mode: Mode | None = None,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        tile: int = 1024,
        rescale: bool = True,
        overwrite: bool = False,
    ) -> None:
        """Translate files.

        Args:
            seed: Fixes the dropout masks of the paper's procedure.
            mode: "paper" keeps dropout on and normalises each image by itself.
        """
        translate = partial(self.translate, seed=seed, mode=mode, tile=tile, rescale=rescale)
        translate_files(translate, self.sides, input, out, overwrite, half, image_size)


class TwoWayTranslator(Task):
    """Translates images of any size between the domains "a" and "b".

    Args:
        generators: By the domain that each one draws. One may be missing.
        shapes: Each domain's (C, H, W) in training.
        tiling: The sizes that the generators take; by default multiples of the training size's.
    """

    methods = ("translate",)
    real_key = "b"

    def __init__(
        self, generators: Any, shapes: Mapping[str, Shape], tiling: Tiling | None = None
    ) -> None:
        super().__init__(generators)
        self.generators, self.image_shapes = generators, dict(shapes)
        self.tiling = tiling or Tiling.for_size(shapes["a"][1:])

    def _target(self, to: str | None) -> str:
        to = to.lower() if isinstance(to, str) else to or max(self.generators)
        require_choice("to", to, list(self.generators))
        return to

    def network(self, to: str | None = None) -> nn.Module:
        self._refresh()
        return self.generators[self._target(to)]

    def sides(self, to: str | None) -> tuple[Side, Side]:
        keys = "ab" if self._target(to) == "b" else "ba"
        first, second = (Side.of(self.data, key, self.image_shapes[key][0]) for key in keys)
        return first, second

    def translate(
        self, images: ImageSource, to: Domain | None = None, tile: int = 1024, rescale: bool = True
    ) -> Results:
        """Results on the CPU, each of its input's size. uint8 gives uint8, and floats give floats.

        Args:
            images: N x C x H x W, as uint8 or as floats in [-1, 1]; or one or more files.
            to: The domain to draw, "a" or "b"; by default "b".
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
            rescale: Translate an input that is far larger than those in training at their scale,
                and add the enlarged change to it.
        """
        run, sides = partial(self.tiling.run, self.network(to), tile=tile), self.sides(to)
        size = _trained_size(self.data, self.image_shapes["a"]) if rescale else None
        alike = sides[0].channels == sides[1].channels
        with self.inferring():
            return each_batch(
                images,
                sides[0],
                self.reference.device,
                lambda batch, _: at_trained_scale(run, batch, size, sides, keeps_detail=alike),
            )

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """The cycle error. It says nothing of realism, so `FID` picks the best checkpoint."""
        scores = {}
        with self.inferring():
            for source, target in DIRECTIONS:
                real = to_float(batch[source]).to(self.reference)
                cycled = self.network(source)(self.network(target)(real))
                scores[f"cycle_{source}"] = (cycled - real).abs().mean((1, 2, 3))
        return scores

    def predict(self, batch: Batch, seed: int) -> Results:
        return self.translate(batch["a"] if self.sides(None)[0].form else to_uint8(batch["a"]))

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        a, b = (examples.held_out_first(key).first(count).whole() for key in "ab")
        return side_by_side([a, self.translate(a, "b"), b, self.translate(b, "a")])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        comparisons = {}
        for source, target in DIRECTIONS:
            inputs, held = unseen_inputs(examples, source, max(2, count // 2))
            fake = inputs.mapped(partial(self.translate, to=target))
            notes = input_counts(held, inputs.length)
            comparisons[f"to_{target}"] = Comparison(examples.training(target), fake, notes)
        return comparisons

    def card(self) -> Card:
        return Card(
            "image-to-image",
            f"It translates images of any size into domain {' or '.join(self.generators)}.",
            f'images = model.translate("input.png", to="{self._target(None)}")',
        )

    def graphs(self) -> list[Graph]:
        """`model.onnx` goes the default way, and `model_to_a.onnx` back."""
        return [
            self.tiling.graph(
                "model" if to == self._target(None) else f"model_to_{to}",
                self.network(to),
                self.sides(to)[0].channels,
                f", into domain {to},",
            )
            for to in sorted(self.generators, reverse=True)
        ]

    def generate_files(
        self,
        input: Path,
        out: Path = SAMPLES,
        to: str | None = None,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        tile: int = 1024,
        rescale: bool = True,
        overwrite: bool = False,
    ) -> None:
        """Translate files.

        Args:
            to: The domain to draw, a or b.
        """
        translate = partial(self.translate, to=to, tile=tile, rescale=rescale)  # type: ignore[arg-type]
        translate_files(translate, self.sides(to), input, out, overwrite, half, image_size)

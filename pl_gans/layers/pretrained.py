"""Pretrained networks and their weights, from the model hub or from a local file."""

from collections.abc import Sequence
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers.convolution import prepare_convolutions
from pl_gans.randomness import seeded
from pl_gans.transforms import ImageSize, resize, standardize, to_rgb


def read_weights(
    name: str, local: str | None, option: str, prefixes: tuple[str, ...]
) -> dict[str, Tensor]:
    """The tensors under `prefixes` of timm's model `name`, or of the safetensors file `local`.

    Messages point to `option` as the way to give such a file.
    """
    from huggingface_hub import hf_hub_download

    try:
        path = local or hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:  # The hub's client has no common base for network errors.
        raise InputError(
            f"timm/{name} could not be downloaded ({type(error).__name__}). Give a local copy as "
            f"{option}, or choose options that do not need it."
        ) from error
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            weights = {key: file.get_tensor(key) for key in keys if key.startswith(prefixes)}
    except SafetensorError as error:
        raise InputError(f"{option}: {path} is not a safetensors file ({error}).") from error
    if not weights:
        raise InputError(f"{option}: {path} has no {prefixes[0]}* tensors, as {name} has.")
    return weights


class TimmBackbone(nn.Module):
    """A frozen timm model, from images near [-1, 1] to the N x C x H x W maps of its stages.

    Args:
        name: The model's name in timm.
        size: The size at which it sees images; by default its own, which some insist on.
        stages: The indices of the stages; by default timm's choice.
        weights: A local file in place of the download.
        pretrained: `False` leaves the weights random, to learn the maps' shapes with no download.
    """

    def __init__(
        self,
        name: str,
        size: ImageSize | None = None,
        stages: Sequence[int] | None = None,
        weights: str | None = None,
        pretrained: bool = True,
    ) -> None:
        import timm

        super().__init__()
        # With a colon, timm would fetch a model's definition from where a checkpoint says.
        if ":" in name or not timm.is_model(name):
            raise InputError(f"Unknown backbone {name!r}. Give the name of a model in timm.")
        options: dict[str, Any] = {"out_indices": stages} if stages else {}
        if weights:
            options["pretrained_cfg_overlay"] = {"file": weights}
        try:
            with seeded(0, "backbone"):
                self.network: Any = timm.create_model(
                    name, pretrained, features_only=True, **options
                )
        except Exception as error:  # Downloads and weight files fail in many types.
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"Could not get the backbone {name} ({type(error).__name__}: {reason}). Give a "
                "local copy as backbone_weights, or choose another backbone."
            ) from error
        settings: Any = self.network.pretrained_cfg
        free = size and not settings.get("fixed_input_size")
        self.size: Any = size if free else settings["input_size"][1:]
        # Inception's weights were made for [-1, 1], whatever its settings say.
        plain = name == "inception_v3.tv_in1k"
        self.statistics = None if plain else (settings["mean"], settings["std"])
        prepare_convolutions(self.eval().requires_grad_(False))

    def forward(self, images: Tensor) -> list[Tensor]:
        images = resize(to_rgb(images), self.size)
        maps = self.network(standardize(images, *self.statistics) if self.statistics else images)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [part.permute(0, 3, 1, 2) for part in maps]
        return maps

"""Pretrained networks and their weights, from the model hub or from a local file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers.convolution import prepare_convolutions
from pl_gans.randomness import seeded
from pl_gans.transforms import ImageSize, resize, standardize, to_rgb


@contextmanager
def _fetching(name: str, local: str | None, option: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Downloads and weight files fail in many types.
        reason = " ".join(str(error).split())[:200]
        what = f"load {local} as" if local else "get"
        raise InputError(
            f"Could not {what} the weights of timm/{name} ({type(error).__name__}: {reason}). Ways "
            f"out: give a local copy as {option}; fill $HF_HOME from a machine with network "
            "access; or choose options that do not need them."
        ) from error


def read_weights(
    name: str, local: str | None, option: str, prefixes: tuple[str, ...]
) -> dict[str, Tensor]:
    """The tensors under `prefixes` of timm's model `name`, or of the safetensors file `local`.

    Messages point to `option` as the way to give such a file.
    """
    from huggingface_hub import hf_hub_download

    with (
        _fetching(name, local, option),
        safe_open(local or hf_hub_download(f"timm/{name}", "model.safetensors"), "pt") as file,
    ):
        keys = file.keys()
        weights = {key: file.get_tensor(key) for key in keys if key.startswith(prefixes)}
    if not weights:
        raise InputError(f"{option}: {local} has no {prefixes[0]}* tensors, as {name} has.")
    return weights


def create_timm_model(
    name: str, local: str | None, option: str, pretrained: bool = True, **options: Any
) -> Any:
    """timm's model `name`, with its downloaded weights or those of the file `local`."""
    import timm

    if local:
        options["pretrained_cfg_overlay"] = {"file": local}
    # Building a network draws random weights, which must not shift anyone's random stream.
    with _fetching(name, local, option), seeded(0, "backbone"):
        return timm.create_model(name, pretrained, **options)


def _pools_channels_last(device: torch.device) -> bool:
    """MPS gets the gradient of such pooling wrong, and so did CUDA, with padding, before 2.14."""
    return device.type == "cpu" or (device.type == "cuda" and torch.__version__ >= "2.14")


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
        self.network = create_timm_model(
            name, weights, "backbone_weights", pretrained, features_only=True, **options
        )
        settings: Any = self.network.pretrained_cfg
        free = size and not settings.get("fixed_input_size")
        self.size: Any = size if free else settings["input_size"][1:]
        # Inception's weights were made for [-1, 1], whatever its settings say.
        plain = name == "inception_v3.tv_in1k"
        self.statistics = None if plain else (settings["mean"], settings["std"])
        prepare_convolutions(self.eval().requires_grad_(False))
        self._channels_last = True

    def forward(self, images: Tensor) -> list[Tensor]:
        images = resize(to_rgb(images), self.size)
        if self.statistics:
            images = standardize(images, *self.statistics)
        if not _pools_channels_last(images.device):
            images = images.contiguous()
            if self._channels_last:
                with torch.inference_mode(False):
                    self.to(memory_format=torch.contiguous_format)
                self._channels_last = False
        maps = self.network(images)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [part.permute(0, 3, 1, 2) for part in maps]
        return maps

"""The networks whose features are compared, each with its own preprocessing."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import create_timm_model
from pl_gans.randomness import seeded
from pl_gans.transforms import imagenet_input, to_display
from pl_gans.unpickling import load_tensors

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
# The start of the canonical file's SHA-256, as its name gives it.
CANONICAL_HASH = "6726825d"


class Features(NamedTuple):
    """N x D features on the CPU, and N x classes logits if the network has classes."""

    values: Tensor
    logits: Tensor | None = None


class Extractor:
    """Turns uint8 images into features, in eval mode and without autocast.

    Args:
        network: "inception" (the canonical FID network), "dinov2", the name of a timm model, or
            a module that maps uint8 N x 3 x H x W to N x D features or to (features, logits).
        weights: A local file for a named network, in place of its download.

    Attributes:
        suffix: What follows the names of its metrics. It is empty only for canonical FID.
        protocol: The network, resizing and weights, to be recorded with the scores.
    """

    def __init__(self, network: str | nn.Module = "inception", weights: str | None = None) -> None:
        if isinstance(network, str) and not weights and Path(network).is_file():
            network, weights = "inception", network
        if weights and not Path(weights).is_file():
            raise FileNotFoundError(f"There is no weights file at {weights}.")
        self.protocol: dict[str, Any]
        # Building a network draws random weights, which must not shift anyone's random stream.
        with seeded(0, "extractor"):
            if isinstance(network, nn.Module):
                self.network, self.suffix = network, "_custom"
                self.protocol = {"network": type(network).__name__, "resize": "the network's own"}
            else:
                self._load(network, weights)
        self.network.eval()
        self._probe()

    def _load(self, name: str, weights: str | None) -> None:
        try:
            self.network = _inception(weights) if name == "inception" else _Timm(name, weights)
        except InputError:
            raise
        except Exception as error:  # Downloads and weight files fail in many types.
            reason = " ".join(str(error).split())[:200]
            raise InputError(
                f"Could not {f'load {weights} as' if weights else 'get'} the weights of the "
                f"{name!r} feature network ({type(error).__name__}: {reason}). Ways out: give a "
                "local copy as `weights`; fill the cache ($TORCH_HOME/hub/checkpoints for "
                "inception, $HF_HOME for others) from a machine with network access; choose "
                "another `extractor`, such as 'dinov2' or a module of your own; or train without "
                "evaluation (`--fid null`)."
            ) from error
        self.suffix = "_" + re.sub(r"\W+", "_", name)
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.contiguous().numpy().tobytes())
        if isinstance(self.network, _Timm):
            self.protocol = {"network": f"timm/{self.network.name}", "resize": self.network.resize}
        else:
            self.protocol = {
                "network": "torch-fidelity inception-v3-compat",
                "resize": "299x299, TensorFlow 1 bilinear",
            }
            canonical = not weights or _file_hash(weights).startswith(CANONICAL_HASH)
            self.suffix = "" if canonical else "_inception_local"
        self.protocol["weights"] = digest.hexdigest()[:16]

    def _probe(self) -> None:
        try:
            self(torch.zeros(2, 3, 64, 64, dtype=torch.uint8))
        except RuntimeError as error:
            if "dtype" in str(error) or "type" in str(error):
                raise InputError(f"The extractor must take uint8 N x 3 x H x W: {error}") from error

    @torch.no_grad()
    def __call__(self, images: Tensor, device: torch.device | None = None) -> Features:
        """Features of images as `to_display` shows them, computed on `device`."""
        weight = next(self.network.parameters(), images)
        device = device or weight.device
        if weight.device != device:
            self.network.to(device)
        images = images.to(device)
        images = to_display(images)
        with torch.autocast(device.type, enabled=False), _without_tf32():
            output = self.network.eval()(images)
        parts = output if isinstance(output, tuple) else (output,)
        return Features(*(part.flatten(1).float().cpu() for part in parts))


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TensorFloat-32 keeps 10 bits, which moves a distance by more than models differ."""
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in zip(switches, before):
            switch.fp32_precision = precision


def _file_hash(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _downloaded(url: str) -> str:
    """The file in torch's cache. Its name ends in the first digits of its SHA-256."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2])
    return str(path)


def _inception(weights: str | None) -> nn.Module:
    from safetensors.torch import load_file
    from torch_fidelity.feature_extractor_inceptionv3 import (
        URL_INCEPTION_V3,
        FeatureExtractorInceptionV3,
    )

    weights = weights or _downloaded(URL_INCEPTION_V3)
    state = load_file(weights) if weights.endswith(".safetensors") else load_tensors(weights)
    # torch-fidelity unpickles whatever it is given, so it is given only what was read safely.
    checked = io.BytesIO()
    torch.save(state, checked)
    checked.seek(0)
    return FeatureExtractorInceptionV3("inception-v3-compat", ["2048", "logits_unbiased"], checked)


class _Timm(nn.Module):
    """A timm model's pooled features, from whole images resized to its input size."""

    def __init__(self, name: str, weights: str | None) -> None:
        import timm

        super().__init__()
        self.name = DINOV2 if name == "dinov2" else name.removeprefix("timm/")
        if ":" not in self.name and not timm.is_model(self.name):
            raise InputError(
                f"Unknown extractor {name!r}. Use 'inception', 'dinov2', the name of a timm model "
                "or a weights file."
            )
        # DINOv2 is published at 518 px, but its distances are at 224 px.
        options: dict[str, Any] = {"img_size": 224} if "dinov2" in self.name else {}
        model = create_timm_model(self.name, weights, "`weights`", **options)
        self.model = model
        self.settings: dict[str, Any] = model.pretrained_cfg
        self.size = (224, 224) if "img_size" in options else self.settings["input_size"][1:]
        self.resize = "{}x{}, antialiased bicubic".format(*self.size)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        mean, deviation = self.settings["mean"], self.settings["std"]
        maps = self.model.forward_features(
            imagenet_input(images, self.size, "bicubic", mean, deviation)
        )
        features = self.model.forward_head(maps, pre_logits=True)
        return (features, self.model.forward_head(maps)) if self.model.num_classes else (features,)

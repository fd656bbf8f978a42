"""Distances and features from pretrained VGG networks."""

import inspect
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import prepare_convolutions, read_weights
from pl_gans.transforms import spread_crops, to_display, to_float, to_rgb
from pl_gans.unpickling import load_tensors


class LPIPS(nn.Module):
    """The VGG16 distance between two N x C x H x W batches near [-1, 1]: N values.

    It is Zhang et al.'s (CVPR 2018, arXiv 1801.03924), in torchmetrics' network but without that
    library's range check, which waits for the device and rejects augmented images.

    Args:
        weights: A safetensors file with torchvision's VGG16 `features.*`. By default they are
            downloaded from the model hub.
    """

    def __init__(self, weights: str | None = None) -> None:
        from torchmetrics.functional.image.lpips import _LPIPS

        super().__init__()
        state = read_weights("vgg16.tv_in1k", weights, "lpips_weights", ("features.",))
        self.network = _LPIPS(pretrained=False, net="vgg", pnet_rand=True, use_dropout=True)
        # torchmetrics ships the linear heads in a format that its own `torch.load` may refuse.
        heads = Path(inspect.getfile(_LPIPS)).with_name("lpips_models") / "vgg.pth"
        self.network.load_state_dict(load_tensors(heads), strict=False)
        backbone = self.network.net
        # torchmetrics files torchvision's `features.5.bias` under `slice2.5.bias`.
        keys = {key: f"features.{key.partition('.')[2]}" for key in backbone.state_dict()}
        if state.keys() != set(keys.values()):
            raise InputError(f"lpips_weights: {weights} does not hold VGG16.")
        backbone.load_state_dict({key: state[theirs] for key, theirs in keys.items()})
        prepare_convolutions(self)
        self.eval().requires_grad_(False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.network(to_rgb(output), to_rgb(target)).flatten()

    @torch.no_grad()
    def measure(self, output: Tensor, target: Tensor) -> Tensor:
        """The N distances of uint8 or float batches, in full precision and one image at a time.

        Images of over a megapixel are judged by nine windows of 256 px.
        """
        distances = []
        for pair in zip(output.split(1), target.split(1)):
            large = output[0, 0].numel() > 2**20
            parts = (to_display(spread_crops(part, 256) if large else part) for part in pair)
            windows = (to_float(part).to(next(self.parameters())).split(1) for part in parts)
            with torch.autocast(next(self.parameters()).device.type, enabled=False):
                distances.append(torch.cat(list(map(self, *windows))).mean())
        return torch.stack(distances)


class VGGFeatures(nn.Module):
    """The convolutions of a frozen VGG without batch norm. Inputs go in as they are.

    Args:
        backbone: "vgg19" or "vgg16", downloaded from the model hub.
        weights: A safetensors file with torchvision's `features.*`, whose keys then set the depth.
    """

    def __init__(self, backbone: str = "vgg19", weights: str | None = None) -> None:
        super().__init__()
        state = read_weights(f"{backbone}.tv_in1k", weights, "backbone_weights", ("features.",))
        self.features = nn.Sequential()
        self.stage_starts = [1]
        for index in sorted({int(key.split(".")[1]) for key in state}):
            kernel = state[f"features.{index}.weight"]
            if kernel.shape[2:] != (3, 3):
                raise InputError(f"backbone_weights: {weights} is not a VGG without batch norm.")
            if index > len(self.features):  # A gap in the numbers stands for a pooling layer.
                self.features.append(nn.MaxPool2d(2))
                self.stage_starts.append(index + 1)
            convolution = nn.Conv2d(kernel.shape[1], len(kernel), 3, padding=1, device="meta")
            self.features.extend([convolution, nn.ReLU(inplace=True)])
        self.load_state_dict(state, assign=True)
        prepare_convolutions(self.float().eval().requires_grad_(False))

    def forward(self, images: Tensor) -> Tensor:
        """The map after the last ReLU, at a sixteenth of the size."""
        return self.features(images)

    def stages(self, features: Tensor) -> list[Tensor]:
        """The maps after the first ReLU of each of the five stages."""
        maps = []
        for index, layer in zip(range(self.stage_starts[-1] + 1), self.features):
            features = layer(features)
            if index in self.stage_starts:
                maps.append(features)
        return maps

    def stage_ends(self, features: Tensor) -> list[Tensor]:
        """The maps before the last ReLU of each of the five stages."""
        maps = []
        starts = [start - 1 for start in self.stage_starts]
        ends = [*(start - 2 for start in starts[1:]), len(self.features) - 1]
        for start, end in zip(starts, ends):
            # The ReLU commutes with pooling, which also keeps it from overwriting the map.
            features = F.max_pool2d(features, 2).relu_() if start else features
            maps.append(features := self.features[start:end](features))
        return maps

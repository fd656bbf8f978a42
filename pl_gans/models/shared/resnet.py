"""The ResNet generator of CycleGAN and pix2pix (Johnson et al., arXiv 1603.08155)."""

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.layers import Dropout, InstanceNorm, Norm, Residual, prepare_convolutions
from pl_gans.models.shared.importing import copy_layers


class ResNetGenerator(nn.Module):
    """N x `inputs` x H x W to N x `outputs` x H x W in [-1, 1]. Sides are multiples of 4.

    `bias` concerns all but the last layer.

    Attributes:
        reach: But for the norms, no output depends on an input more pixels away than this.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        blocks: int,
        norm: Norm = InstanceNorm,
        bias: bool = True,
        dropout: bool = False,
    ) -> None:
        super().__init__()

        def mirrored(inputs: int, outputs: int, size: int, bias: bool = bias) -> nn.Module:
            return nn.Conv2d(inputs, outputs, size, 1, size // 2, bias=bias, padding_mode="reflect")

        def activate(channels: int) -> list[nn.Module]:
            return [norm(channels), nn.ReLU(inplace=True)]

        wide, self.reach = 4 * width, 8 * blocks + 16
        layers = [mirrored(inputs, width, 7), *activate(width)]
        for count in (width, 2 * width):
            layers += [nn.Conv2d(count, 2 * count, 3, 2, 1, bias=bias), *activate(2 * count)]
        for _ in range(blocks):
            first, second = mirrored(wide, wide, 3), mirrored(wide, wide, 3)
            between = [*activate(wide), Dropout(wide, 16)] if dropout else activate(wide)
            layers.append(Residual(first, *between, second, norm(wide)))
        for count in (2 * width, width):
            layers += [
                nn.ConvTranspose2d(2 * count, count, 3, 2, 1, 1, bias=bias),
                *activate(count),
            ]
        self.layers = nn.Sequential(*layers, mirrored(width, outputs, 7, bias=True), nn.Tanh())
        prepare_convolutions(self, 0.02)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


def is_resnet(state: dict[str, Tensor]) -> bool:
    """Whether this is the state dict of such a generator in the authors' PyTorch code."""
    return (
        "model.10.conv_block.1.weight" in state and state.get("model.1.weight", Tensor()).ndim == 4
    )


def resnet_shape(state: dict[str, Tensor], path: PathLike) -> dict[str, int]:
    """The "input_channels", "channels", "width" and "blocks" of that state dict."""
    blocks = sum(key.endswith(".conv_block.1.weight") for key in state)
    if (last := state.get(f"model.{17 + blocks}.weight")) is None or last.ndim != 4:
        raise InputError(f"{path} has other layers than the published ResNet generator.")
    width, inputs, _, _ = state["model.1.weight"].shape
    return {"input_channels": inputs, "channels": len(last), "width": width, "blocks": blocks}


def has_dropout(state: dict[str, Tensor]) -> bool:
    """A dropout layer moves each block's second convolution up by one place."""
    return state.get("model.10.conv_block.6.weight", Tensor()).ndim == 4


def copy_resnet(generator: nn.Module, state: dict[str, Tensor], path: PathLike) -> None:
    blocks, second = resnet_shape(state, path)["blocks"], 6 if has_dropout(state) else 5
    places = [("model", index) for index in (1, 4, 7)]
    places += [
        (f"model.{10 + block}.conv_block", index)
        for block in range(blocks)
        for index in (1, second)
    ]
    places += [("model", index + blocks) for index in (10, 13, 17)]
    ours = list(generator.modules())
    convolutions = [
        index
        for index, layer in enumerate(ours)
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
    ]
    # Each convolution is followed by its norm.
    layers = {
        f"{prefix}.{theirs + offset}": ours[index + offset]
        for (prefix, theirs), index in zip(places, convolutions, strict=True)
        for offset in (0, 1)
    }
    copy_layers(layers, state, path)

"""LPIPS (Zhang et al., CVPR 2018, arXiv 1801.03924) as a loss and as a measure."""

import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.transforms import spread_crops, to_float, to_rgb

BACKBONE = "timm/vgg16.tv_in1k"


class LPIPS(nn.Module):
    """The VGG16 distance between two N x C x H x W batches near [-1, 1]: N values.

    It wraps torchmetrics' network, without that library's range check, which waits for the device
    and rejects augmented images.

    Args:
        weights: A safetensors file with torchvision's VGG16 `features.*`. By default they are
            downloaded from the model hub.
    """

    def __init__(self, weights: str | None = None) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open
        from torchmetrics.functional.image.lpips import _LPIPS

        super().__init__()
        try:
            path = weights or hf_hub_download(BACKBONE, "model.safetensors")
        except Exception as error:  # The hub's client has no common base for network errors.
            raise InputError(
                f"LPIPS needs {BACKBONE}, which could not be downloaded ({error}). Give a local "
                "copy as lpips_weights, or choose a loss that needs no weights."
            ) from error
        self.network = _LPIPS(net="vgg", pnet_rand=True, use_dropout=True)
        backbone = self.network.net
        with safe_open(path, "pt") as file:
            # torchmetrics files torchvision's `features.5.bias` under `slice2.5.bias`.
            backbone.load_state_dict(
                {
                    key: file.get_tensor(f"features.{key.partition('.')[2]}")
                    for key in backbone.state_dict()
                }
            )
        self.eval().requires_grad_(False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.network(to_rgb(output), to_rgb(target)).flatten()

    @torch.no_grad()
    def measure(self, output: Tensor, target: Tensor) -> Tensor:
        """The mean distance of uint8 batches, in full precision and one image at a time.

        Images of over a megapixel are judged by nine windows of 256 px.
        """
        if output[0, 0].numel() > 2**20:
            output, target = spread_crops(output, 256), spread_crops(target, 256)
        pairs = zip(
            *(to_float(part).to(next(self.parameters())).split(1) for part in (output, target))
        )
        with torch.autocast(output.device.type, enabled=False):
            return torch.cat([self(*pair) for pair in pairs]).mean()

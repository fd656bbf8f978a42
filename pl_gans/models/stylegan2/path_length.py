"""Path length regularisation (arXiv 1912.04958, section 3.2)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pl_gans.models.stylegan2.layers import full_precision


class PathLength(nn.Module):
    """Asks that a step of one length in w changes every image by the same amount.

    Attributes:
        mean: The running mean of the lengths, on this rank. It is not part of `state_dict`.
    """

    RATE = 0.01
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()), persistent=False)

    def forward(self, synthesis: Callable[[Tensor], Tensor], styles: Tensor) -> Tensor:
        """The unweighted penalty at N x slots x D styles. It moves `mean`."""
        styles = styles if styles.requires_grad else styles.detach().requires_grad_()
        # Small float16 gradients vanish, and compiled graphs have no second derivative.
        with full_precision(styles), torch.compiler.set_stance("force_eager"):
            images = synthesis(styles)
            direction = torch.randn(images.shape, device=images.device) / images.shape[2]
            (jacobian,) = torch.autograd.grad(images, styles, direction, create_graph=True)
        lengths = jacobian.square().sum(2).mean(1).sqrt()
        mean = self.mean.lerp(lengths.detach().mean(), self.RATE)
        self.mean.copy_(torch.where(mean.isfinite(), mean, self.mean))
        return (lengths - mean).square().mean()

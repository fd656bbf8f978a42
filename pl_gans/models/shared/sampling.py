"""Parts of the families that turn a latent vector into an image."""

from collections.abc import Callable

from torch import Tensor

from pl_gans.errors import require_at_least
from pl_gans.losses import named_penalty
from pl_gans.tasks import Sampler
from pl_gans.transforms import to_float

Score = Callable[[Tensor], Tensor]


class LazyPenalty:
    """A gradient penalty in one of `every` steps, with the weight of all the steps that it serves.

    This is lazy regularisation (Karras et al., arXiv 1912.04958). Without a `name` there is none.
    """

    def __init__(self, name: str | None, weight: float, every: int) -> None:
        require_at_least(1, penalty_every=every)
        require_at_least(0, penalty_weight=weight)
        self.penalty = named_penalty(name) if name else None
        self.weight, self.every = weight, every

    def __call__(self, step: int, score: Score, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        """The term for `minimize`, if it is due."""
        if not self.penalty or (step + 1) % self.every:
            return {}
        return {"penalty": self.weight * self.every * self.penalty(score, real, fake)}


def mean_logits(sampler: Sampler, score: Score, images: Tensor) -> dict[str, Tensor]:
    """Validation's scores. Held-out images that score like fakes are the sign of overfitting."""
    real = to_float(images).to(sampler.reference)
    fake = sampler(sampler.random_latents(len(real)).flatten(1))
    return {"real_score": score(real), "fake_score": score(fake)}

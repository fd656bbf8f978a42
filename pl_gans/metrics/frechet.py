"""The Fréchet distance between Gaussians fitted to two sets of features."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pl_gans.errors import InputError

_CHUNK = 2048


def _mean(features: Tensor) -> Tensor:
    return sum(part.double().sum(0) for part in features.split(_CHUNK)) / len(features)  # type: ignore[return-value]


def _factors(features: Tensor, mean: Tensor) -> Iterator[Tensor]:
    """Blocks of rows of a float64 matrix A whose A.T @ A is the covariance."""
    for part in features.split(_CHUNK):
        yield (part.double() - mean).div_((len(features) - 1) ** 0.5)


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    """The distance between N x D and M x D features, each with at least two rows.

    For covariances A.T A and B.T B, the trace of the root of their product is the sum of the
    singular values of A B.T. That is exact for any rank, and with a hundred images it needs no
    D x D matrix at all.
    """
    real, fake = (torch.as_tensor(features).detach().cpu() for features in (real, fake))
    if real.ndim != 2 or real.shape[1:] != fake.shape[1:] or min(len(real), len(fake)) < 2:
        raise InputError(
            "Expected two matrices of equal width with at least 2 rows each, not "
            f"{tuple(real.shape)} and {tuple(fake.shape)}."
        )
    few, many = sorted((real, fake), key=len)
    few_mean, many_mean = _mean(few), _mean(many)
    if not (few_mean + many_mean).isfinite().all():
        raise InputError("The features are not all finite.")
    if len(few) <= few.shape[1]:
        root = torch.cat(list(_factors(few, few_mean)))
    else:
        values, vectors = torch.linalg.eigh(sum(part.T @ part for part in _factors(few, few_mean)))
        root = (vectors * values.clamp(min=0).sqrt()).T
    gram, spread = root.new_zeros(len(root), len(root)), root.square().sum()
    for part in _factors(many, many_mean):
        product = root @ part.T
        gram.addmm_(product, product.T)
        spread += part.flatten() @ part.flatten()
    shared = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt().sum()
    return max(0.0, float((few_mean - many_mean).square().sum() + spread - 2 * shared))

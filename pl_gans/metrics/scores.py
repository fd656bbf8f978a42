"""All the scores of a generated set, from features that were extracted once."""

import torch
from torch import Tensor

from pl_gans.metrics.extractors import Features
from pl_gans.metrics.frechet import frechet_distance

COLLAPSE_BELOW, COPYING_BELOW = 0.1, 0.3
NEIGHBOURS = 3
_CHUNK = 512
_NAMES = ("kid", "precision", "recall", "inception_score", "diversity", "nearest_distance")


def distance_name(suffix: str) -> str:
    """Only the canonical network's is "fid". The others are like "fd_dinov2"."""
    return f"fd{suffix}" if suffix else "fid"


def score_names(suffix: str) -> list[str]:
    return [distance_name(suffix), *(name + suffix for name in _NAMES), "copies"]


def nearest(queries: Tensor, references: Tensor, count: int = 1) -> Tensor:
    """Each query's distances to its `count` nearest references, in rising order: N x `count`."""
    distances = []
    for part in queries.split(_CHUNK):
        indices = torch.cdist(part, references).topk(count, largest=False).indices
        # cdist's matrix product loses the digits that tell a copy from a near neighbour.
        distances.append((part[:, None] - references[indices]).norm(dim=2).sort().values)
    return torch.cat(distances)


def _spacing(real: Tensor) -> Tensor:
    """Each real image's distance to the nearest one that is not its duplicate or near-twin."""
    distances = nearest(real, real, min(len(real), 9))
    apart = distances > (COPYING_BELOW * distances[:, -1:]).clamp(
        min=1e-4 * real.norm(dim=1).mean()
    )
    return distances.masked_fill(~apart, torch.inf).amin(1)[apart.any(1)]


def compare(real: Features, fake: Features, suffix: str = "") -> dict[str, float]:
    """The Fréchet distance and the other scores, with `suffix` on their names.

    KID, precision, recall and Inception score are torch-fidelity's, with its defaults; KID's
    subsets shrink to the smaller set. "diversity" is the spread of the generated features and
    "nearest_distance" their lower-quartile distance to the nearest real one, each divided by what
    the real set itself scores, so that 1 is ideal. Scores that need more images are left out.
    """
    from torch_fidelity import metric_isc, metric_kid, metric_prc

    distance = frechet_distance(real.values, fake.values)
    fewest = min(len(real.values), len(fake.values))
    kid = metric_kid.kid_features_to_metric(
        fake.values, real.values, kid_subset_size=min(1000, fewest), verbose=False
    )
    scores = {"kid": kid[metric_kid.KEY_METRIC_KID_MEAN]}
    if fewest > NEIGHBOURS:
        scores["precision"], scores["recall"] = metric_prc.calculate_precision_recall_part(
            fake.values, real.values, NEIGHBOURS, batch_size=2 * _CHUNK
        )
    if fake.logits is not None:
        score = metric_isc.isc_features_to_metric(fake.logits, splits=min(10, len(fake.logits)))
        scores["inception_score"] = score[metric_isc.KEY_METRIC_ISC_MEAN]

    if (spread := real.values.var(0).sum()) > 0:
        scores["diversity"] = float((fake.values.var(0).sum() / spread).sqrt())
    if len(spacing := _spacing(real.values)):
        # The lower quartile, since flips in training leave half of any copies mirrored.
        closest = nearest(fake.values, real.values)
        scores["nearest_distance"] = float(closest.quantile(0.25) / spacing.quantile(0.25))
    return {distance_name(suffix): distance} | {name + suffix: scores[name] for name in scores}


def diagnose(scores: dict[str, float], suffix: str = "") -> list[str]:
    """Plain warnings about the two failures that a good distance can hide."""
    problems = []
    if (diversity := scores.get("diversity" + suffix, 1)) < COLLAPSE_BELOW:
        problems.append(
            f"The generated images are nearly all alike: their diversity is {diversity:.0%} of "
            "the real set's. Unless training has only just begun, the generator has collapsed."
        )
    if copies := scores.get("copies"):
        problems.append(
            f"The generator is copying its training images: {copies} of the samples are copies. "
            "`pl-gans evaluate --copies FILE` lists them."
        )
    return problems

"""Measures of generated images, in plain PyTorch."""

from pl_gans.metrics.evaluation import Evaluation, Evaluator, Images, samples_of
from pl_gans.metrics.extractors import Extractor, Features
from pl_gans.metrics.frechet import frechet_distance
from pl_gans.metrics.scores import compare

__all__ = [
    "Evaluation",
    "Evaluator",
    "Extractor",
    "Features",
    "Images",
    "compare",
    "frechet_distance",
    "samples_of",
]

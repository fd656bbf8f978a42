"""Measures of generated images, in plain PyTorch."""

from pl_gans.metrics.evaluation import Evaluation, Evaluator
from pl_gans.metrics.extractors import Extractor, Features
from pl_gans.metrics.fidelity import luma_psnr, luma_ssim, psnr, ssim
from pl_gans.metrics.frechet import frechet_distance
from pl_gans.metrics.images import ByClass, Comparison, Images, samples_of
from pl_gans.metrics.scores import compare
from pl_gans.metrics.single_image import SIFID, pixel_diversity
from pl_gans.metrics.speech import (
    mel_cepstral_distortion,
    modulation_spectra_distance,
    waveform_cepstra,
)

__all__ = [
    "SIFID",
    "ByClass",
    "Comparison",
    "Evaluation",
    "Evaluator",
    "Extractor",
    "Features",
    "Images",
    "compare",
    "frechet_distance",
    "luma_psnr",
    "luma_ssim",
    "mel_cepstral_distortion",
    "modulation_spectra_distance",
    "pixel_diversity",
    "psnr",
    "samples_of",
    "ssim",
    "waveform_cepstra",
]

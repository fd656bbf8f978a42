"""What is done with a trained network, in plain PyTorch. A module trains; its task uses."""

from pl_gans.tasks.base import Card, Examples, Graph, Task
from pl_gans.tasks.classes import Classes
from pl_gans.tasks.glyph_writer import GlyphWriter
from pl_gans.tasks.label_translator import LabelTranslator
from pl_gans.tasks.sampler import Sampler
from pl_gans.tasks.single_image import SingleImageSampler
from pl_gans.tasks.text_to_image import TextToImage
from pl_gans.tasks.translator import Translator, TwoWayTranslator
from pl_gans.tasks.upscaler import Upscaler
from pl_gans.tasks.vocoder import Vocoder
from pl_gans.tasks.voice_converter import VoiceConverter

__all__ = [
    "Card",
    "Classes",
    "Examples",
    "GlyphWriter",
    "Graph",
    "LabelTranslator",
    "Sampler",
    "SingleImageSampler",
    "Task",
    "TextToImage",
    "Translator",
    "TwoWayTranslator",
    "Upscaler",
    "Vocoder",
    "VoiceConverter",
]

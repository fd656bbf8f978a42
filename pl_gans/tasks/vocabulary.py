"""From captions to the numbers of their words."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.words import split_words

PADDING, UNKNOWN = 0, 1


class Vocabulary:
    """Numbers the words from 2. Others are dropped, since no training has shaped their vectors."""

    def __init__(self, words: Sequence[str], max_words: int) -> None:
        self.numbers = {word: number for number, word in enumerate(words, 2)}
        self.max_words = max_words

    def __len__(self) -> int:
        return len(self.numbers) + 2

    def known(self, caption: str) -> list[str]:
        return [word for word in split_words(caption) if word in self.numbers]

    def encode(self, captions: Sequence[str], random: np.random.Generator | None = None) -> Tensor:
        """N x `max_words` on the CPU. Longer captions keep their start, or a `random` subset."""
        tokens = np.full((len(captions), self.max_words), PADDING)
        for row, caption in zip(tokens, captions):
            numbers = np.array([self.numbers[word] for word in self.known(caption)] or [UNKNOWN])
            if random and len(numbers) > self.max_words:
                numbers = numbers[np.sort(random.choice(len(numbers), self.max_words, False))]
            row[: len(numbers)] = numbers[: self.max_words]
        return torch.from_numpy(tokens)

    def checked(self, captions: str | Sequence[str]) -> list[str]:
        """A user's captions, after refusing those with no known word and reporting lost words."""
        captions = [captions] if isinstance(captions, str) else list(captions)
        if not captions:
            raise InputError("Give at least one caption.")
        for caption in captions:
            if not isinstance(caption, str) or not self.known(caption):
                raise InputError(f"The caption {caption!r} has no word that the model knows.")
        words = {word for caption in captions for word in split_words(caption)}
        if unknown := sorted(words - self.numbers.keys()):
            warnings.warn(f"Ignored unknown words: {', '.join(unknown)}.", stacklevel=3)
        if any(len(self.known(caption)) > self.max_words for caption in captions):
            warnings.warn(f"Only a caption's first {self.max_words} words are read.", stacklevel=3)
        return captions

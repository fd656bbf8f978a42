"""From captions to word and sentence vectors."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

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


class Text(NamedTuple):
    """N x T x E `words`, N x E `sentence`, and an N x T `mask` that is true at real words."""

    words: Tensor
    sentence: Tensor
    mask: Tensor


class TextEncoder(nn.Module):
    """A bidirectional "lstm" of one layer, or "gru" of two, giving vectors of `width` values."""

    def __init__(self, vocabulary_size: int, width: int, kind: str) -> None:
        super().__init__()
        lstm = kind == "lstm"
        self.embedding = nn.Embedding(vocabulary_size, 300 if lstm else width)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(0.5 if lstm else 0)
        self.recurrent = (
            nn.LSTM(300, width // 2, batch_first=True, bidirectional=True)
            if lstm
            else nn.GRU(width, width // 2, 2, batch_first=True, dropout=0.5, bidirectional=True)
        )

    @torch.compiler.disable
    def forward(self, tokens: Tensor) -> Text:
        """`tokens` are on the CPU, where packing needs their lengths."""
        # Sorted here, since torch's own sorting waits for the device both ways.
        lengths, order = (tokens != PADDING).sum(1).sort(descending=True)
        tokens, order, back = (
            part.to(self.embedding.weight.device, non_blocking=True)
            for part in (tokens, order, order.argsort())
        )
        with torch.autocast(tokens.device.type, enabled=False):
            vectors = self.dropout(self.embedding(tokens))[order]
            outputs, state = self.recurrent(pack_padded_sequence(vectors, lengths, True))
        words, _ = pad_packed_sequence(outputs, True, total_length=tokens.shape[1])
        final = state[0] if isinstance(state, tuple) else state
        return Text(words[back], torch.cat([final[-2], final[-1]], 1)[back], tokens != PADDING)

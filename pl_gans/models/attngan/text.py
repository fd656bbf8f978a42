"""From captions to word and sentence vectors."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pl_gans.tasks.text_to_image import Text
from pl_gans.tasks.vocabulary import PADDING
from pl_gans.transforms import upload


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

    def forward(self, tokens: Tensor) -> Text:
        """`tokens` are on the CPU, where packing needs their lengths."""
        # Sorted here, since torch's own sorting waits for the device both ways.
        lengths, order = (tokens != PADDING).sum(1).sort(descending=True)
        device = self.embedding.weight.device
        tokens, order, back = (upload(part, device) for part in (tokens, order, order.argsort()))
        # cuDNN's recurrent kernels have no backward pass in eval mode.
        needs_gradient = torch.is_grad_enabled() and self.embedding.weight.requires_grad
        kernels = (
            torch.backends.cudnn.flags(enabled=False)
            if needs_gradient and not self.training
            else nullcontext()
        )
        with torch.autocast(tokens.device.type, enabled=False), kernels:
            vectors = self.dropout(self.embedding(tokens))[order]
            outputs, state = self.recurrent(pack_padded_sequence(vectors, lengths, True))
        words, _ = pad_packed_sequence(outputs, True, total_length=tokens.shape[1])
        final = state[0] if isinstance(state, tuple) else state
        return Text(words[back], torch.cat([final[-2], final[-1]], 1)[back], tokens != PADDING)

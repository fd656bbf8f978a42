"""The published sizes of the generator, and the features that it takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pl_gans.errors import InputError, require_choice, require_share, require_size
from pl_gans.media.mel import MelSettings
from pl_gans.media.speech import Mel, build_front_end

MOST_LAYERS, LARGEST = 8, 128


@dataclass(frozen=True)
class Architecture:
    """The shape of a generator. The defaults are V1's.

    Args:
        width: The channels before the first stage. Each stage halves them.
        rates: By how much each stage lengthens the signal. Their product is the features' hop.
        kernels: The length of each stage's transposed kernel. `None` is twice its rate, or one
            more for an odd rate.
        block_type: 1 follows each dilated convolution with a plain one; 2 does not.
        block_kernels: The kernel length of each of a stage's residual blocks.
        dilations: Those of the convolutions in each of these blocks.
        slope: That of the leaky ReLUs, except for the last.
        standardized: Begin by taking a stored mean from each bin, and dividing by a stored scale.
    """

    width: int = 512
    rates: Sequence[int] = (8, 8, 2, 2)
    kernels: Sequence[int] | None = None
    block_type: int = 1
    block_kernels: Sequence[int] = (3, 7, 11)
    dilations: Sequence[Sequence[int]] = ((1, 3, 5),) * 3
    slope: float = 0.1
    standardized: bool = False

    def __post_init__(self) -> None:
        require_size(width=self.width)
        require_choice("block_type", self.block_type, (1, 2))
        require_choice("standardized", self.standardized, (False, True))
        require_share(slope=self.slope)
        _require_lengths("rates", self.rates)
        _require_lengths("kernels", self.stage_kernels)
        _require_lengths("block_kernels", self.block_kernels)
        if not isinstance(self.dilations, Sequence) or len(self.dilations) != len(
            self.block_kernels
        ):
            raise InputError("dilations must have a list for each of the block_kernels.")
        for dilations in self.dilations:
            _require_lengths("Each of dilations", dilations)
        excess = [size - rate for size, rate in zip(self.stage_kernels, self.rates)]
        if len(self.stage_kernels) != len(self.rates) or any(n < 0 or n % 2 for n in excess):
            raise InputError(
                f"kernels must have one length for each of the rates {list(self.rates)}, which is "
                f"that rate plus an even number, not {list(self.stage_kernels)}."
            )
        if not all(size % 2 for size in self.block_kernels):
            raise InputError(f"block_kernels must be odd, not {list(self.block_kernels)}.")
        if self.width < 2 ** len(self.rates):
            raise InputError(
                f"width must be at least {2 ** len(self.rates)}, since each of the "
                f"{len(self.rates)} stages halves it, not {self.width}."
            )

    def changed(self, changes: Mapping[str, Any]) -> Architecture:
        for name in changes:
            require_choice("Each key of layers", name, [item.name for item in fields(self)])
        return replace(self, **changes)

    @property
    def stage_kernels(self) -> Sequence[int]:
        return (
            [2 * rate + rate % 2 for rate in self.rates] if self.kernels is None else self.kernels
        )

    @property
    def hop_length(self) -> int:
        return math.prod(self.rates)

    @property
    def reach(self) -> int:
        """A sample depends on at most this many frames to either side of its own."""
        block = max(
            size // 2 * (sum(dilations) + (len(dilations) if self.block_type == 1 else 0))
            for size, dilations in zip(self.block_kernels, self.dilations)
        )
        reach = 3
        for rate, size in reversed(list(zip(self.rates, self.stage_kernels))):
            reach = math.ceil((reach + block + (size - rate) // 2) / rate)
        return reach + 3


def _require_lengths(name: str, values: object) -> None:
    if not (
        isinstance(values, list | tuple)
        and 1 <= len(values) <= MOST_LAYERS
        and all(type(value) is int and 1 <= value <= LARGEST for value in values)
    ):
        raise InputError(
            f"{name} must list 1 to {MOST_LAYERS} whole numbers from 1 to {LARGEST}, not "
            f"{values!r:.80}."
        )


VERSIONS = {
    "v1": Architecture(),
    "v2": Architecture(128),
    "v3": Architecture(256, (8, 8, 4), None, 2, (3, 5, 7), ((1, 2), (2, 6), (3, 12))),
}


def mel_settings(features: str | Mapping[str, Any], sample_rate: int) -> MelSettings:
    """Those that `features` names, or the authors' with some changes."""
    require_size(sample_rate=sample_rate)
    if isinstance(features, Mapping):
        if "sample_rate" in features:
            raise InputError("sample_rate is an option of its own, and no key of features.")
        return mel_settings("hifigan", sample_rate).changed(features)
    require_choice("features", features, ("hifigan", "mel", "fine-mel"))
    if features == "hifigan":
        return MelSettings(
            sample_rate, fmax=min(8000, sample_rate / 2), epsilon=1e-9, logarithm="ln"
        )
    front_end = build_front_end(features, sample_rate, None)  # type: ignore[arg-type]
    assert isinstance(front_end, Mel)
    return front_end.settings

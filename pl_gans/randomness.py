"""Random streams that are pure functions of a seed, a purpose and a position."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """An independent generator for each (seed, purpose, position).

    It is NumPy's because torch's CPU generator keeps only 32 bits of its seed, so that 50,000
    samples would often hold two alike.
    """
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=key))


def draw_seed(bits: int = 31) -> int:
    """A seed from torch's global generator, so that `seed_everything` fixes it."""
    return int(torch.randint(2**bits, (), device=CPU))


@contextmanager
def seeded(seed: int, purpose: str, *position: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators for the block, and put their state back afterwards.

    Only the global generators reach dropout and other libraries' augmentations.
    """
    value = int(stream(seed, purpose, *position).integers(2**63))
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(value)
        if accelerators:
            state = torch.Generator(device).manual_seed(value).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield

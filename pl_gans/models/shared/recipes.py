"""Optimizer settings that several papers share."""

from typing import Any

# The rate of epoch e, from 1, is multiplied by 1 - max(0, e - 100) / 101, down to that of e = 200.
# A run of another length than those 200 epochs goes through the same rates.
TRANSLATION_ADAM: dict[str, Any] = {
    "lr": 2e-4,
    "betas": (0.5, 0.999),
    "schedule": {
        "kind": "linear",
        "unit": "epoch",
        "start": 99,
        "end": 199,
        "final": 1 / 101,
        "length": 200,
    },
}

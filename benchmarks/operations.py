"""Operations and collectives in a step of each preset's tiny model, on the simulated device."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.measuring import heading, isolated, row
from benchmarks.plain_families import make_plain
from tests.drawn import draw_sets
from tests.families import FAMILIES


def count(photos):
    from tests.devices import backend, checks

    backend.install()
    heading("Preset", "Operations", "Textbook loop's", "All-reduces under DDP")
    for name, family in FAMILIES.items():
        counts = []
        for model in (family.build(photos), make_plain(family.build(photos))):
            steps = checks.recorded_steps(model)
            run = backend.trainer(7, limit_val_batches=0)
            run.fit(model, family.data(photos))
            counts.append(
                max((step.operations for step in steps[4:6]), key=lambda item: item.total())
            )
        updates = sum(times for call, times in counts[0].items() if call.startswith("_fused_adam"))
        row(f"`{name}`", *(f"{item.total():,}" for item in counts), updates)


def run():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        isolated(count, draw_sets(Path(folder)), environment={"PL_GANS_CACHE": folder})

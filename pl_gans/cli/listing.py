"""`pl-gans runs` and `pl-gans cache`. Neither waits for torch to load."""

from collections.abc import Sequence
from pathlib import Path

from pl_gans import cache as stored
from pl_gans.messages import printable
from pl_gans.runs.run import Run


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts)]
    for row in texts:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def runs(root: Path) -> None:
    found = Run.all_in(root / "runs") or Run.all_in(root)
    if not found:
        print(f"There are no runs in {root / 'runs'}.")
        return
    rows: list[Sequence[object]] = [("Name", "Preset", "Data", "Step", "Best", "State")]
    for run in sorted(
        found, key=lambda run: (len(run.name.rpartition("-")[0]), len(run.name), run.name)
    ):
        record, best = run.record, run.record.get("best")
        rows.append(
            (
                run.name,
                record.get("preset") or f"({record.get('family', '?')})",
                (record.get("data") or {}).get("root") or "-",
                record.get("step", 0),
                f"{best['metric']} {best['score']:.4g} at step {best['step']}" if best else "-",
                run.state,
            )
        )
    _print_table(rows)


def cache(folder: Path | None, clear: bool) -> None:
    folder = stored.cache_folder(folder)
    if clear:
        print(f"Freed {stored.evict(folder, 0) / 1e6:,.1f} MB in {folder}.")
        return
    files = stored.stored_files(folder)
    rows: list[Sequence[object]] = [("Kind", "MB", "Source")]
    for path, facts in reversed(files.items()):
        entry = stored.Entry.open(path)
        size = f"{facts.st_size / 1e6:,.1f}"
        rows.append((path.name.partition("-")[0], size, entry.source if entry else "(damaged)"))
    total = sum(facts.st_size for facts in files.values())
    print(f"{folder} holds {total / 1e9:.2f} GB. Its limit is {stored.cache_limit() / 1e9:g} GB.")
    if files:
        _print_table(rows)

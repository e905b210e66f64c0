"""Long runs of tiny rounds through NVFlare's simulator, beside busy processes. No site may be dropped.

Usage: python benchmarks/endurance.py [RUNS] [ROUNDS]
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedward import api

SITES, BUSY_PROCESSES = 4, 2
SETTINGS = {"local_epochs": 1, "deadline": 120}


@contextmanager
def busy_machine() -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(BUSY_PROCESSES)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def write_tables(folder: Path) -> dict[str, Path]:
    rng, tables = np.random.default_rng(0), {}
    for number in range(1, SITES + 1):
        tables[f"site-{number}"] = path = folder / f"site-{number}.npz"
        np.savez(path, patient=np.arange(200) // 10, label=np.arange(200) % 2, features=rng.normal(size=(200, 3)))
    return tables


def main(runs: int = 3, rounds: int = 5000) -> None:
    with TemporaryDirectory() as temporary, busy_machine():
        tables = write_tables(Path(temporary))
        for number in range(1, runs + 1):
            history = api.simulate(
                "seizure-fedadam", tables, Path(temporary, str(number)), SETTINGS | {"rounds": rounds}
            )
            short = sum(len(record.sites) < SITES for record in history.rounds)
            seconds = [record.seconds for record in history.rounds]
            print(
                f"Run {number}: {len(seconds):,} rounds in {history.seconds:.0f} s, {short} without a site. A round's "
                f"median is {np.median(seconds):.3f} s, and the longest after the first took {max(seconds[1:]):.1f} s.",
                flush=True,
            )
            if short:
                raise SystemExit("A site was dropped.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

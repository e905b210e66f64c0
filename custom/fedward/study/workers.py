"""A process for each core, or for each GPU."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import psutil
import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from fedward.core.errors import RunFailed
from fedward.site.hardware import share_of_cores
from fedward.study.cell_run import Bench, run_cell
from fedward.study.cells import Cell
from fedward.study.outcomes import Outcome
from fedward.study.search import Runner

BYTES_FOR_A_WORKER = 3 * 2**30
_bench: Bench


def default_workers() -> int:
    return torch.cuda.device_count() or max(
        1, min(share_of_cores(), psutil.virtual_memory().available // BYTES_FOR_A_WORKER)
    )


@contextmanager
def local_runner(bench: Bench, workers: int) -> Iterator[Runner]:
    """Safe to call from `workers` threads at once."""
    threads, gpus = max(1, share_of_cores() // workers), torch.cuda.device_count()
    if workers == 1:
        yield lambda cell, folder, rivals: run_cell(bench, cell, folder, rivals, threads, "auto")
        return
    options = {"initializer": _start, "initargs": (bench,), "env": {"OMP_NUM_THREADS": str(threads)}}
    executors = [ProcessPoolExecutor(1, **options) for _ in range(workers)]
    idle: SimpleQueue[int] = SimpleQueue()
    for index in range(workers):
        idle.put(index)

    def run(cell: Cell, folder: Path, rivals: Sequence[Outcome] | None) -> Outcome:
        index = idle.get()
        device = f"cuda:{index % gpus}" if gpus else "cpu"
        try:
            return executors[index].submit(_run, cell, folder, rivals, threads, device).result()
        except BrokenProcessPool as error:
            raise RunFailed("A worker died, perhaps for lack of memory. Resume with fewer --workers.") from error
        finally:
            idle.put(index)

    try:
        yield run
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _start(bench: Bench) -> None:
    global _bench
    _bench = bench
    Thread(target=_end_with, args=(psutil.Process(os.getppid()),), daemon=True).start()


def _end_with(parent: psutil.Process) -> None:
    """A killed study must not leave workers that write into the cells of its next start."""
    parent.wait()
    os._exit(1)


def _run(cell: Cell, folder: Path, rivals: Sequence[Outcome] | None, threads: int, device: str) -> Outcome:
    return run_cell(_bench, cell, folder, rivals, threads, device)

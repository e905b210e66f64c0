"""Watching this process's memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

import psutil

_SECONDS_BETWEEN_LOOKS = 0.05


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """Gives the most resident bytes so far. The system's own figure would include whatever the process did before."""
    process, done = psutil.Process(), Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            peak = max(peak, process.memory_info().rss)

    Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak
    finally:
        done.set()

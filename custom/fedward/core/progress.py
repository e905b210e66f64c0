"""Progress as log lines, which reach a terminal, NVFlare's logs and a service's journal alike."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger("fedward")
SECONDS_BETWEEN_LINES = 15.0

Item = TypeVar("Item")


class Progress:
    """Silent until the work proves long."""

    def __init__(self, what: str, total: int) -> None:
        self.what, self.total, self.done = what, total, 0
        self.started = self.reported = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        if now - self.reported >= SECONDS_BETWEEN_LINES and 0 < self.done < self.total:
            self.reported = now
            left = (now - self.started) / self.done * (self.total - self.done)
            log.info("%s: %d of %d, about %.0f s left", self.what, self.done, self.total, left)


def tracked(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    progress = Progress(what, total)
    for item in items:
        yield item
        progress.advance()

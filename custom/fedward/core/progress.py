"""Progress as log lines, which reach a terminal, NVFlare's logs and a service's journal alike."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger("fedward")
SECONDS_BETWEEN_LINES = 15.0

Item = TypeVar("Item")


def tracked(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Yield `items`, and say how far along they are once the work proves long."""
    started = reported = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - reported >= SECONDS_BETWEEN_LINES and done < total:
            reported = now
            log.info("%s: %d of %d, about %.0f s left", what, done, total, (now - started) / done * (total - done))

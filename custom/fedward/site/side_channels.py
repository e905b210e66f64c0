"""Narrowing what a private site's timing and failures tell of its data. Neither is covered by ε."""

import math
import time
from pathlib import Path

LEAST_DEADLINE = 64
MOST_FAILURES_A_DAY = 10


def coarse_deadline(seconds: float) -> float:
    """So that a job cannot time the work by trying deadlines."""
    return max(LEAST_DEADLINE, 2 ** math.floor(math.log2(max(seconds, 1))))


def padding(seconds: float) -> float:
    """How long to wait so that a reply takes 1, 2, 4 … seconds."""
    return 2 ** math.ceil(math.log2(max(seconds, 1))) - seconds


class Failures:
    """A failure costs no budget, and may depend on the data. So a site gives only a few a day."""

    def __init__(self, state: Path) -> None:
        self.path = state / "private-failures.txt"

    def _recent(self) -> list[str]:
        lines = self.path.read_text().split() if self.path.exists() else []
        return [line for line in lines if line.isdecimal() and int(line) > time.time() - 86_400]

    @property
    def too_many(self) -> bool:
        return len(self._recent()) >= MOST_FAILURES_A_DAY

    def note(self) -> None:
        with self.path.open("a") as file:
            file.write(f"{time.time():.0f}\n")

"""What a running job tells `fedward submit`, which asks every second."""

import logging
import time
from collections import deque
from threading import Event
from typing import Any

PROGRESS_TOPIC = "fedward_progress"
LISTENING_FILE = "listening"
"""In the job's folder at the server, while the job answers polls."""
_SECONDS_FOR_A_LAST_LOOK = 5


class ProgressFeed(logging.Handler):
    """Keeps the job's recent log lines, and its last word."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[tuple[float, str]] = deque(maxlen=100)
        self._ending: dict[str, Any] = {}
        self._asked_at = -float("inf")
        self._ending_was_read = Event()

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append((record.created, record.getMessage()))

    def read(self) -> dict[str, Any]:
        self._asked_at = time.monotonic()
        ending = self._ending
        if ending:
            self._ending_was_read.set()
        return {"lines": list(self._lines)} | ending

    def end(self, error: str | None) -> None:
        """Let a lead who is following read how the job ended. With a full disk, nothing else can tell them."""
        self._ending = {"ended": True, "error": error}
        if error or time.monotonic() - self._asked_at < _SECONDS_FOR_A_LAST_LOOK:
            self._ending_was_read.wait(_SECONDS_FOR_A_LAST_LOOK)

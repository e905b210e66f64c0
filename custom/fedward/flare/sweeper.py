"""Keeping a job's process from growing by round."""

import gc
import time

from nvflare.fuel.utils.memory_utils import try_malloc_trim

_SECONDS_BETWEEN_SWEEPS = 0.5
_MOST_SHARE_OF_TIME = 0.05


class Sweeper:
    """NVFlare leaves each message's buffers in a reference cycle. Beside torch's heap, Python rarely looks for any."""

    def __init__(self) -> None:
        self._swept: float | None = None
        self._took = 0.0

    def sweep(self) -> None:
        """Make the first call before there is a model: what is alive then is exempt from later searches."""
        started = time.monotonic()
        if self._swept is None:
            gc.collect()
            gc.freeze()
        elif started - self._swept >= max(_SECONDS_BETWEEN_SWEEPS, self._took / _MOST_SHARE_OF_TIME):
            gc.collect()
            self._took = time.monotonic() - started
            try_malloc_trim()
        else:
            return
        self._swept = time.monotonic()

"""Keeping a job's process from growing by round."""

import gc
import time

from nvflare.fuel.utils.memory_utils import try_malloc_trim

_SECONDS_BETWEEN_SWEEPS = 0.5


class Sweeper:
    """NVFlare leaves each message's buffers in a reference cycle. Beside torch's heap, Python rarely looks for any."""

    def __init__(self) -> None:
        self._swept: float | None = None

    def sweep(self) -> None:
        """Make the first call before there is a model: what is alive then is exempt from later searches."""
        if self._swept is None:
            gc.collect()
            gc.freeze()
        elif time.monotonic() - self._swept >= _SECONDS_BETWEEN_SWEEPS:
            gc.collect()
            try_malloc_trim()
        else:
            return
        self._swept = time.monotonic()

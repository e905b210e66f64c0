"""Temporary folders that do not pile up when their processes are killed."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "fedward-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private temporary folder, after removing those whose processes have died."""
    parent = Path(tempfile.gettempdir())
    for abandoned in parent.glob(f"{_PREFIX}*/"):
        with suppress(OSError), _holding(abandoned):  # it is in use, or another user's
            pass
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
    with _holding(folder):
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Lock a folder, and remove it afterwards. The system frees the lock when its process dies."""
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)

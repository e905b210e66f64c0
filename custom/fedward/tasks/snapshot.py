"""The state of a data set's files from before they were read, which tells when the data set is stale."""

import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from fedward.core.errors import UserError

Found = TypeVar("Found")
Stamp = tuple[int, int, int, int]
"""A file's change time, modification time, size and inode."""

_SECOND = 10**9
_CLOCK_TICK = _SECOND // 100
_COARSE_CLOCK_TICK = 2 * _SECOND


class Tree(NamedTuple):
    files: frozenset[str]
    folders: frozenset[str]
    unreadable: frozenset[str]


@dataclass
class Snapshot:
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    searches: dict[tuple[Callable[..., object], tuple[Hashable, ...]], object] = field(default_factory=dict)

    def watch(self, files: Iterable[Path | str]) -> None:
        """Note the state of files that are about to be read. They need not exist."""
        stamps = {file: _stamp(file) for file in map(str, files) if file not in self.stamps}
        self.stamps |= stamps
        _wait_for_next_tick(max((stamp[0] for stamp in stamps.values() if stamp), default=0))

    def search(self, find: Callable[..., Found], *arguments: Hashable) -> Found:
        """Call a module's function that looks for files, and note what it finds."""
        found = find(*arguments)
        self.searches.setdefault((find, arguments), found)
        return found

    def is_current(self) -> bool:
        if any(_stamp(file) != stamp for file, stamp in self.stamps.items()):
            return False
        try:
            return all(find(*arguments) == found for (find, arguments), found in self.searches.items())
        except (OSError, UserError):
            return False


_active: ContextVar[Snapshot] = ContextVar("snapshot")


@contextmanager
def recording() -> Iterator[Snapshot]:
    """Yield the snapshot that `active_snapshot` gives to the readers inside."""
    token = _active.set(Snapshot())
    try:
        yield _active.get()
    finally:
        _active.reset(token)


def active_snapshot() -> Snapshot:
    return _active.get(Snapshot())


def scan_tree(root: Path, excluded: tuple[str, ...] = ()) -> Tree:
    """List all that is not hidden below a folder. Paths stay text, as making `Path`s takes longer than the scan."""
    files, folders, unreadable = set[str](), set[str](), set[str]()
    pending, seen = [str(root)], set()
    while pending:
        folder = pending.pop()
        folders.add(folder)
        try:
            status = os.stat(folder)  # noqa: PTH116
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as entries:
                visible = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
        except OSError:
            unreadable.add(folder)
            continue
        files.update(entry.path for entry in visible if not _is_folder(entry))
        pending += sorted(entry.path for entry in visible if _is_folder(entry) and entry.path not in excluded)
    return Tree(frozenset(files), frozenset(folders), frozenset(unreadable))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to somewhere that this user may not look
        return False


def _stamp(file: str) -> Stamp | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _wait_for_next_tick(changed: int) -> None:
    """Wait until another change would get a later time than `changed`, since file systems round their times."""
    tick = _CLOCK_TICK if changed % _SECOND else _COARSE_CLOCK_TICK
    remaining = changed + tick - time.time_ns()
    if 0 < remaining <= tick + _CLOCK_TICK:
        time.sleep(remaining / _SECOND)

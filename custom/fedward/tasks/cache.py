"""Decoded data on a site's disk: one file for each item, named after the state of the files that it came from."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from fedward.core.errors import UserError, some_of
from fedward.core.files import replacing
from fedward.core.progress import tracked
from fedward.tasks.snapshot import active_snapshot

FORMAT = 1


class Decodable(Protocol):
    """Its repr, with the state of its files, must fix what it decodes to."""

    @property
    def files(self) -> Sequence[Path]: ...


Item = TypeVar("Item", bound=Decodable)


class Decoded(NamedTuple):
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]


@dataclass(frozen=True)
class Entry:
    path: Path
    facts: dict[str, Any]

    def read(self, name: str, rows: slice | None = None) -> np.ndarray:
        with safe_open(self.path, "numpy") as file:
            return file.get_tensor(name) if rows is None else file.get_slice(name)[rows]

    def scratch(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """An array in a nameless file beside this entry: it need not fit in memory, and it ends with the process."""
        with TemporaryFile(dir=self.path.parent) as file:
            # On a full disk, writing to a mapped file that has no blocks yet would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, max(1, math.prod(shape) * np.dtype(dtype).itemsize))
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


@dataclass(frozen=True)
class Excerpt(Entry):
    """Some of an entry's rows, held in memory."""

    arrays: dict[str, np.ndarray]

    def read(self, name: str, rows: slice | None = None) -> np.ndarray:
        return self.arrays[name][rows or slice(None)]


@dataclass(frozen=True)
class Cache:
    """Belongs to one data set. `workers` threads decode, and `check` raises when the work is no longer wanted."""

    folder: Path
    workers: int = 1
    check: Callable[[], None] = lambda: None
    label: str = "Preparing data"

    def part(self, name: str) -> "Cache":
        """For items of another kind, since `prepare` forgets whatever it is not given."""
        return replace(self, folder=self.folder / name)

    def prepare(
        self,
        items: Sequence[Item],
        decode: Callable[[Item], Decoded],
        recipe: Mapping[str, Any],
        unused: Sequence[Decodable] = (),
        optional: Callable[[Item], bool] = lambda item: False,
    ) -> list[Entry]:
        """Each item's entry. `recipe` holds every setting that `decode` depends on. All faults are raised together.

        `unused` items are part of the data too, so another job's entries for their files stay. An `optional` item
        that cannot be decoded raises nothing: its entry has no file, and only the fact `fault`. Every item that a job's
        settings can choose or break must be optional, or a site's refusals would tell where its data is damaged.
        """
        every: list[Decodable] = [*items, *unused]
        active_snapshot().watch(file for item in every for file in item.files)
        shelf = self.folder / digest([FORMAT, recipe])
        paths = [shelf / f"{_state_of_files(item)}-{digest(repr(item))}.safetensors" for item in items]
        self._forget_all_but(set(map(_state_in_name, paths)) | set(map(_state_of_files, unused)))
        entries = {path: entry for path in paths if (entry := _open(path))}
        missing = {path: item for path, item in zip(paths, items, strict=True) if path not in entries}

        def store(path: Path) -> Entry | UserError:
            self.check()
            try:
                decoded = decode(missing[path])
            except MemoryError:
                raise
            except Exception as error:  # each library fails in its own way
                if optional(missing[path]):
                    return Entry(path, {"fault": f"cannot be decoded ({' '.join(str(error).split()):.300})"})
                if isinstance(error, UserError):
                    return UserError(str(error))  # without the traceback, which holds the decoded data
                raise
            return _write(path, decoded)

        faults = []
        with ThreadPoolExecutor(self.workers) as pool:
            for outcome in tracked(pool.map(store, missing), len(missing), self.label):
                if isinstance(outcome, Entry):
                    entries[outcome.path] = outcome
                else:
                    faults.append(str(outcome))
        if faults:
            raise UserError(some_of(list(dict.fromkeys(faults)), most=10, separator="\n"))
        return [entries[path] for path in paths]

    def forget(self, unwanted: Callable[[Entry], bool]) -> None:
        """Delete the entries that are `unwanted`, under every recipe."""
        for path in self.folder.glob("*/*.safetensors"):
            if (entry := _open(path)) is None or unwanted(entry):
                path.unlink(missing_ok=True)

    def evict(self, entries: Sequence[Entry], needed: Sequence[Entry]) -> list[Entry]:
        """Delete all that was decoded from the files of `entries`, under every recipe.

        Return the `needed` entries. Those that came from the same files are now in memory.
        """
        if not (states := {_state_in_name(entry.path) for entry in entries}):
            return list(needed)
        doomed = {path for path in self.folder.rglob("*.safetensors") if _state_in_name(path) in states}
        arrays = {path: load_file(path) for path in doomed & {entry.path for entry in needed}}
        for path in doomed:
            path.unlink(missing_ok=True)
        return [
            Excerpt(entry.path, entry.facts, arrays[entry.path])
            if entry.path in arrays and not isinstance(entry, Excerpt)
            else entry
            for entry in needed
        ]

    def _forget_all_but(self, states: set[str]) -> None:
        """What has left a site's data leaves its cache too, under every recipe."""
        for path in self.folder.glob("*/*.safetensors"):
            if _state_in_name(path) not in states:
                path.unlink(missing_ok=True)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _state_of_files(item: Decodable) -> str:
    try:
        stats = [(file, file.stat()) for file in item.files]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    # The change time also gives away a file that was replaced with its modification time kept.
    return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats])


def _state_in_name(path: Path) -> str:
    return path.name.partition("-")[0]


def _open(path: Path) -> Entry | None:
    try:
        with safe_open(path, "numpy") as file:
            return Entry(path, json.loads(file.metadata()["facts"]))
    except (FileNotFoundError, SafetensorError):
        return None


def _write(path: Path, decoded: Decoded) -> Entry:
    facts = json.dumps(decoded.facts)
    arrays = {name: np.ascontiguousarray(array) for name, array in decoded.arrays.items()}
    with replacing(path, durable=False) as draft:
        save_file(arrays, draft, {"facts": facts})
    return Entry(path, json.loads(facts))

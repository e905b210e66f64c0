"""Decoded data on a site's disk: one file for each item, named after the state of the files that it came from."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedward.core.errors import UserError, some_of
from fedward.core.files import replacing
from fedward.core.progress import tracked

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
    ) -> list[Entry]:
        """Each item's entry. `recipe` holds every setting that `decode` depends on. All faults are raised together.

        `unused` items are part of the data too, so another job's entries for their files stay.
        """
        shelf = self.folder / digest([FORMAT, recipe])
        paths = [shelf / f"{_state_of_files(item)}-{digest(repr(item))}.safetensors" for item in items]
        self._forget_all_but({path.name.partition("-")[0] for path in paths} | set(map(_state_of_files, unused)))
        entries = {path: entry for path in paths if (entry := _open(path))}
        missing = {path: item for path, item in zip(paths, items, strict=True) if path not in entries}

        def store(path: Path) -> Entry | UserError:
            self.check()
            try:
                return _write(path, decode(missing[path]))
            except UserError as error:
                return UserError(str(error))  # without the traceback, which holds the decoded data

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

    def _forget_all_but(self, states: set[str]) -> None:
        """What has left a site's data leaves its cache too, under every recipe."""
        for path in self.folder.glob("*/*.safetensors"):
            if path.name.partition("-")[0] not in states:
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

"""Taking in the replies to one request: each is checked, and large updates go to disk."""

import math
import time
import weakref
from collections.abc import Iterator, Mapping
from tempfile import TemporaryFile
from threading import Lock

import numpy as np

from fedward.core.errors import is_disk_full
from fedward.core.messages import (
    CAUSES,
    Done,
    Failure,
    FailureCode,
    Reply,
    Request,
    Result,
    Spread,
    Statistics,
    Summary,
    Weights,
)

MOST_BYTES_IN_MEMORY = 4 * 2**20
SERVER_DISK_FULL = "the server's disk is full"


class Spooled(Mapping[str, np.ndarray]):
    """Weights on disk, read one tensor at a time. Safetensors would parse its index for each, or map the whole file.

    The file has no name, so not even a killed process leaves it behind.
    """

    def __init__(self, weights: Weights) -> None:
        self._file, self.places = TemporaryFile(), {}  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for name, array in weights.items():
            self.places[name] = (self._file.tell(), array.dtype, array.shape)
            self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()

    def __getitem__(self, name: str) -> np.ndarray:
        offset, dtype, shape = self.places[name]
        self._file.seek(offset)
        return np.fromfile(self._file, dtype, math.prod(shape)).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def size_of(weights: Weights | None) -> int:
    return sum(array.nbytes for array in (weights or {}).values())


def is_large(weights: Weights) -> bool:
    return size_of(weights) > MOST_BYTES_IN_MEMORY


class Inbox:
    """Safe to fill from several threads. A site's first reply counts, and none does after `close`."""

    def __init__(self, requests: Mapping[str, Request], score_sizes: Mapping[str, int]) -> None:
        self.requests, self._score_sizes = requests, score_sizes
        self.summaries: dict[str, Summary] = {}
        self.scores: dict[str, Statistics] = {}
        self.spreads: dict[str, Spread] = {}
        self.updates: dict[str, Weights] = {}
        self.losses: dict[str, float | None] = {}
        self.dropped: dict[str, str] = {}
        self.codes: dict[str, FailureCode] = {}
        self.epsilons: dict[str, float | None] = {}
        self.silent: set[str] = set()
        """Those who gave no answer in time, as against a refusal or a bad one."""
        self.slowest_seconds = 0.0
        self._opened, self._awaited = time.monotonic(), set(requests)
        self._lock = Lock()

    @property
    def complete(self) -> bool:
        return not self._awaited

    @property
    def may_go_better(self) -> bool:
        """Whether asking again could help: some site was silent, and none refused."""
        return bool(self.silent) and set(self.codes.values()) <= {"deadline", "internal", "memory"}

    def give_up_on(self, site: str, cause: str = CAUSES["deadline"]) -> None:
        with self._lock:
            if site in self._awaited:
                self.dropped[site] = cause
                self.silent.add(site)
                self._awaited.remove(site)

    def accept(self, site: str, reply: Reply | str) -> bool:
        """`reply` is text where the transport has only a reason for having none."""
        with self._lock:
            if site not in self._awaited:
                return False
            fault = reply if isinstance(reply, str) else self._take(site, reply)
            if fault:
                self.dropped[site] = fault
            else:
                self.slowest_seconds = time.monotonic() - self._opened
            self._awaited.remove(site)
            return not fault

    def close(self) -> None:
        for site in self.requests:
            self.give_up_on(site)
        with self._lock:
            self.summaries, self.scores = dict(sorted(self.summaries.items())), dict(sorted(self.scores.items()))
            self.losses, self.dropped = dict(sorted(self.losses.items())), dict(sorted(self.dropped.items()))

    def _take(self, site: str, reply: Reply) -> str | None:
        request = self.requests[site]
        if isinstance(reply, Failure):
            self.codes[site] = reply.code
            self.silent |= {site} if reply.code == "deadline" else set()
            return f"{CAUSES[reply.code]} [{reply.code}]"
        if request.stage != "work" or isinstance(reply, Done):
            return None if request.stage != "work" and isinstance(reply, Done) else "it answered another question"
        if isinstance(reply, Spread):
            if not (request.tests and all(map(self._fits, reply.totals.values()))):
                return "it answered another question"
            self.spreads[site] = reply
            return None
        self.epsilons[site] = reply.epsilon
        if isinstance(reply, Summary) and request.weights is None:
            self.summaries[site] = reply
            return None
        if not isinstance(reply, Result) or request.weights is None:
            return "it answered another question"
        return self._take_result(site, request, request.weights, reply)

    def _fits(self, scores: Statistics) -> bool:
        return {name: len(values) for name, values in scores.items()} == self._score_sizes

    def _take_result(self, site: str, request: Request, model: Weights, reply: Result) -> str | None:
        if request.score:
            if not self._fits(reply.scores or {}):
                return "its scores are not the task's"
            self.scores[site] = reply.scores or {}
        if request.train:
            update = reply.weights or {}
            if fault := find_fault(update, model):
                return fault
            try:
                self.updates[site] = Spooled(update) if isinstance(update, dict) and is_large(update) else update
            except OSError as error:
                return SERVER_DISK_FULL if is_disk_full(error) else f"the server cannot store its update ({error})"
            self.losses[site] = reply.loss
        return None


def find_fault(update: Weights, model: Weights) -> str | None:
    if set(update) != set(model):
        return "its update has other tensors than the model"
    for name, expected in model.items():
        array = update[name]
        if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (expected.shape, expected.dtype):
            return f"its update has the wrong shape or type in {name}"
        if not np.isfinite(array).all():
            return f"its update is not finite in {name}; a lower lr may help"
        if name.endswith("running_var") and (array < 0).any():
            return f"its update has a negative variance in {name}"
    return None

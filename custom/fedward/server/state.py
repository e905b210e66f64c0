"""All that a run needs in order to go on, and its checkpoint."""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError

from fedward.core.earlier_jobs import as_it_ran, defaults_then
from fedward.core.errors import UserError, some_of
from fedward.core.job import FREE_TO_CHANGE, Job
from fedward.core.messages import Vector, Weights
from fedward.core.tensor_files import read_note, read_tensors, write_tensors
from fedward.server.history import History
from fedward.server.selection import Candidate
from fedward.strategies.averaging import OptimizerState
from fedward.tasks import parse_job
from fedward.tasks.cache import digest, file_digest

FORMAT = 1
_WEIGHTS_FILE = "weights file"


@dataclass
class RunState:
    history: History
    weights: Weights = field(default_factory=dict)
    optimizer: OptimizerState = field(default_factory=dict)
    best: Candidate | None = None


class _Stored(BaseModel):
    format: int = FORMAT
    submitted: dict[str, Any]
    """The job as it was first given. The history has it as it runs."""
    history: History
    best_validation: dict[str, dict[str, Vector]] | None
    stepped: list[str]
    """The tensors that the server's optimizer moves."""


class Checkpoint:
    """A run's one file, replaced whole. A completed run's is kept, so that the same job gets its results back."""

    def __init__(self, path: Path, job: Job, weights: Path | None = None, is_simulated: bool = False) -> None:
        """`weights` is the file that came with the job."""
        self.path, self._job, self._weights, self._is_simulated = path, job, weights, is_simulated
        self._submitted: dict[str, Any] | None = None
        self._saved_at = self._took = 0.0

    @property
    def fingerprint(self) -> str:
        """The same for every attempt at this job."""
        return digest([self._job.identity, self._given[_WEIGHTS_FILE]])

    @property
    def is_due(self) -> bool:
        """Whether to save after this round. Where rounds are short, saving every one would take most of the time."""
        if self._job.privacy:  # a round that is lost has been paid for
            return True
        pause = max(1, 20 * self._took) if self._is_simulated else 2 * self._took
        return time.monotonic() - self._saved_at >= pause

    def save(self, state: RunState) -> None:
        started, best = time.monotonic(), state.best
        tensors = {f"model/{name}": array for name, array in state.weights.items()}
        tensors |= {f"best/{name}": array for name, array in (best.weights if best else {}).items()}
        for name, moments in state.optimizer.items():
            tensors |= {f"moment{number}/{name}": array for number, array in enumerate(moments)}
        stored = _Stored(
            submitted=self._submitted or self._given,
            history=state.history,
            best_validation=dict(best.validation) if best else None,
            stepped=list(state.optimizer),
        )
        write_tensors(self.path, tensors, stored.model_dump_json())
        self._saved_at = time.monotonic()
        self._took = self._saved_at - started

    def load(self) -> RunState | None:
        """The state of this job's run, with the settings that it began with. None starts a new run."""
        if not self.path.exists():
            return None
        stored = self._read()
        if changes := self._changes(stored):
            self._require_free_name(stored.history, changes)
            return None
        self._submitted = stored.submitted
        free = self._job.model_dump(mode="json", include=set(FREE_TO_CHANGE - {"quick"}))
        stored.history.job = _job_as_it_ran(stored.history).model_dump(mode="json") | free
        tensors = read_tensors(self.path)[0]

        def part(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}

        moments = [arrays for arrays in (part("moment0/"), part("moment1/")) if arrays]
        optimizer = {name: tuple(arrays[name] for arrays in moments) for name in stored.stepped}
        best = Candidate(stored.history.best_round or 0, part("best/"), stored.best_validation or {})
        return RunState(stored.history, part("model/"), optimizer, best if best.weights else None)

    def changes(self) -> list[str]:
        """The keys in which this job differs from the stored run's."""
        return self._changes(self._read())

    def _changes(self, stored: _Stored) -> list[str]:
        now, then = self._job.identity, _job_as_it_ran(stored.history).identity
        defaults = parse_job({"task": self._job.task}).model_dump(mode="json")
        earlier_defaults = defaults | dict(defaults_then(stored.submitted))

        def is_same(key: str) -> bool:
            if now[key] == then[key] or (key in stored.submitted and self._given[key] == stored.submitted[key]):
                return True
            # A default that has changed since is no change of the job.
            was_default = stored.submitted.get(key, earlier_defaults[key]) == earlier_defaults[key]
            return was_default and self._given[key] == defaults[key]

        changes = [key for key in now if not is_same(key)]
        if self._given[_WEIGHTS_FILE] != stored.submitted.get(_WEIGHTS_FILE):
            changes.append(_WEIGHTS_FILE)
        return changes

    def _require_free_name(self, history: History, changes: list[str]) -> None:
        """Another job may take the name of a run only once that has completed, and only if it spent no budget."""
        if history.status != "completed":
            raise UserError(
                f"The unfinished run '{self.path.stem}' was started with another {some_of(changes)}. "
                "Submit the same job to resume it, or set `run` to a new name to start afresh."
            )
        if history.job["privacy"]:
            raise UserError(
                f"The private run '{self.path.stem}' has completed with another {some_of(changes)}, and has spent the "
                "sites' budgets. Submit the same job to download it, or set `run` to a new name to spend again."
            )

    def _read(self) -> _Stored:
        try:
            values = json.loads(read_note(self.path))
            if values["format"] > FORMAT:
                raise UserError(f"A later fedward wrote the checkpoint {self.path.name}. Upgrade fedward.")
            return _Stored.model_validate(values)
        except (SafetensorError, KeyError, ValueError) as error:
            cure = "Name another folder" if self._is_simulated else "Set `run` to a new name"
            raise UserError(f"The checkpoint {self.path.name} is damaged. {cure}.") from error

    @cached_property
    def _given(self) -> dict[str, Any]:
        job = self._job.model_dump(mode="json", exclude=set(FREE_TO_CHANGE))
        return job | {_WEIGHTS_FILE: file_digest(self._weights) if self._weights else None}


def _job_as_it_ran(history: History) -> Job:
    return parse_job(as_it_ran(history.job)).resolved()

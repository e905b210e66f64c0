"""All that a run needs in order to go on, and its checkpoint."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError

from fedward.core.errors import UserError, some_of
from fedward.core.job import Job
from fedward.core.messages import Vector, Weights
from fedward.core.tensor_files import read_tensors, write_tensors
from fedward.server.history import History
from fedward.server.selection import Candidate
from fedward.strategies.averaging import OptimizerState

FORMAT = 1
_FREE_TO_CHANGE = {"deadline", "prepare_deadline", "quorum", "quick"}


@dataclass
class RunState:
    history: History
    weights: Weights = field(default_factory=dict)
    optimizer: OptimizerState = field(default_factory=dict)
    best: Candidate | None = None


class _Stored(BaseModel):
    format: int = FORMAT
    submitted: dict[str, object]
    submission: str | None
    history: History
    best_validation: dict[str, dict[str, Vector]] | None


@dataclass(frozen=True)
class Checkpoint:
    """One file, replaced whole after every round.

    A completed run's is kept for its own `submission`, which may have lost the results. Any other starts afresh.
    """

    path: Path
    job: Job
    weights_digest: str | None = None
    submission: str | None = None

    def save(self, state: RunState) -> None:
        best = state.best
        tensors = {f"model/{name}": array for name, array in state.weights.items()}
        tensors |= {f"best/{name}": array for name, array in (best.weights if best else {}).items()}
        tensors |= {f"moment{n}/{name}": array for name, own in state.optimizer.items() for n, array in enumerate(own)}
        validation = dict(best.validation) if best else None
        stored = _Stored(
            submitted=self._submitted, submission=self.submission, history=state.history, best_validation=validation
        )
        write_tensors(
            self.path, tensors, json.dumps(stored.model_dump(mode="json") | {"stepped": list(state.optimizer)})
        )

    def load(self) -> RunState | None:
        if not self.path.exists():
            return None
        try:
            tensors, text = read_tensors(self.path)
            values = json.loads(text)
            if values["format"] > FORMAT:
                raise UserError(
                    f"A later fedward wrote the checkpoint of the run '{self.path.stem}'. Upgrade the server."
                )
            stored = _Stored.model_validate(values)
        except (SafetensorError, KeyError, ValueError) as error:
            raise UserError(
                f"The checkpoint of the run '{self.path.stem}' is damaged. Set `run` to a new name."
            ) from error
        if stored.history.status == "completed" and (self.submission is None or stored.submission != self.submission):
            return None
        if changed := [key for key, value in self._submitted.items() if stored.submitted.get(key, value) != value]:
            raise UserError(
                f"The unfinished run '{self.path.stem}' was started with another {some_of(changed)}. "
                "Submit the same job to resume it, or set `run` to a new name to start afresh."
            )

        def part(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}

        moments = [own for own in (part("moment0/"), part("moment1/")) if own]
        optimizer = {name: tuple(own[name] for own in moments) for name in values["stepped"]}
        best = Candidate(stored.history.best_round or 0, part("best/"), stored.best_validation or {})
        return RunState(stored.history, part("model/"), optimizer, best if best.weights else None)

    @property
    def _submitted(self) -> dict[str, object]:
        return self.job.model_dump(mode="json", exclude=_FREE_TO_CHANGE) | {"weights file": self.weights_digest}

"""The one site. It answers the server's requests, whichever engine carries them."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache

import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.core.messages import CAUSES, Failure, FailureCode, Reply, Request, Result
from fedward.core.progress import log
from fedward.core.seeds import derive_seed
from fedward.site.gate import Gate
from fedward.site.hardware import choose_device, place
from fedward.site.home import Home
from fedward.site.scoring import score_records
from fedward.site.training import train_round
from fedward.site.workload import Workload, find_placement, load_workload
from fedward.tasks import get_task, parse_job
from fedward.tasks.weights import get_weights, set_weights


class _Declined(Exception):
    def __init__(self, code: FailureCode) -> None:
        self.code = code


class Site:
    """Holds nothing that a new process could not rebuild from the next request."""

    def __init__(self, name: str, home: Home, run: str) -> None:
        home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.name, self.home = name, home
        self._gate = Gate(home.state / "audit.jsonl", run)
        self._loaded: tuple[dict[str, object], Workload] | None = None

    def answer(self, request: Request, aborted: Callable[[], bool] = lambda: False) -> Reply:
        ends = time.monotonic() + request.seconds

        def check() -> None:
            if aborted() or time.monotonic() > ends:
                raise _Declined("deadline")

        reply: Reply
        try:
            work = self._workload(request, check)
            reply = work.summary() if request.weights is None else self._work_on(request, work, check)
        except Exception as error:  # whatever it says stays here
            reply = self._failure(error)
        return self._gate.release(request, reply)

    def _workload(self, request: Request, check: Callable[[], None]) -> Workload:
        if self._loaded is None or self._loaded[0] != request.job:
            with _blaming("job"):
                job = parse_job(request.job)
            with _blaming("settings"):
                placement = find_placement(self.name, self.home, job)
                choose_device(placement.device)
            with _blaming("data"):
                self._loaded = request.job, load_workload(self.name, self.home, job, placement, check)
        return self._loaded[1]

    def _work_on(self, request: Request, work: Workload, check: Callable[[], None]) -> Result:
        job, task = work.job, get_task(work.job.task)
        torch.set_num_threads(work.placement.threads)
        with _blaming("job"):
            model = _shared_model(job.task, job.model_dump_json(), work.placement.device)
        set_weights(model, request.weights or {})
        scores = None
        if request.score:
            label = f"{self.name}: scoring {request.score} data"
            scores = score_records(work.parts[request.score], job, model, request.threshold, label, check)
        if not request.train:
            return Result(scores=scores)
        work.feed = work.feed or task.feed(work.parts["train"], job, model)
        seed = derive_seed(job.seed, self.name, request.round)
        label = f"{self.name}: round {request.round}, steps"
        loss = train_round(task, model, work.feed, job, request.round, seed, check, label)
        return Result(scores=scores, loss=loss if math.isfinite(loss) else None, weights=get_weights(model))

    def _failure(self, error: Exception) -> Failure:
        out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        code = error.code if isinstance(error, _Declined) else "memory" if out_of_memory else "internal"
        if isinstance(error, _Declined):
            detail = str(error.__cause__ or CAUSES[code])
        else:
            detail = "".join(traceback.format_exception(error))
        errors = self.home.state / "errors.log"
        with errors.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {code}: {detail}\n")
        # NVFlare can stream its logs to the server, so a real site keeps the detail out of them.
        log.warning("%s: %s", self.name, detail if self.home.simulated else f"{CAUSES[code]}. See errors.log.")
        return Failure(code=code)


@contextmanager
def _blaming(code: FailureCode) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise _Declined(code) from error


@lru_cache(maxsize=1)
def _shared_model(task_name: str, job_json: str, device: str) -> nn.Module:
    """Sites in one process take turns, and each request brings all the weights, so one model serves them all."""
    task = get_task(task_name)
    return place(task.build_model(task.job_type.model_validate_json(job_json)), choose_device(device))

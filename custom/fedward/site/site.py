"""The one site. It answers the server's requests, whichever engine carries them."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import torch

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import CAUSES, Failure, FailureCode, Reply, Request
from fedward.core.progress import log
from fedward.privacy.ledger import DamagedLedger, OverBudget
from fedward.privacy.policy import Policy
from fedward.site.gate import Gate
from fedward.site.hardware import choose_device
from fedward.site.home import Home
from fedward.site.side_channels import Failures, coarse_deadline, padding
from fedward.site.spread import forget_old_and_departed, spread
from fedward.site.work import summarize, work_on
from fedward.site.workload import Placement, Workload, find_placement, load_workload
from fedward.tasks import parse_job

_CODES: tuple[tuple[type[Exception], FailureCode], ...] = (
    (OverBudget, "budget"),
    (DamagedLedger, "ledger"),
    (UserError, "job"),
    (MemoryError, "memory"),
    (torch.OutOfMemoryError, "memory"),
)


class _Declined(Exception):
    def __init__(self, code: FailureCode) -> None:
        self.code = code


class Site:
    """Holds nothing that a new process could not rebuild from the next request."""

    def __init__(self, name: str, home: Home, job_id: str) -> None:
        home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.name, self.home, self.gate = name, home, Gate(home, job_id)
        self.workload: Workload | None = None
        self._failures = Failures(home.state)
        self._asked: tuple[dict[str, object], Job, Placement] | None = None

    def answer(self, request: Request, aborted: Callable[[], bool] = lambda: False) -> Reply:
        started, guarded = time.monotonic(), bool(request.job.get("privacy")) and not self.home.simulated
        seconds, failures = coarse_deadline(request.seconds) if guarded else request.seconds, self._failures

        def check() -> None:
            if aborted() or time.monotonic() > started + seconds:
                raise _Declined("deadline")

        try:
            if guarded and failures.too_many:
                raise _Declined("failures")
            reply = self._answer(request, check)
        except Exception as error:  # whatever it says stays here
            reply = self._failure(error)
            if guarded and not aborted() and reply.code in ("data", "deadline", "memory", "internal"):
                failures.note()
        if guarded:
            time.sleep(padding(time.monotonic() - started))
        return self.gate.release(request, reply)

    def _answer(self, request: Request, check: Callable[[], None]) -> Reply:
        job, placement = self._read_job_and_settings(request)
        self._admit(job, placement.policy)
        if self.workload is None:
            with _blaming("data"):
                self.workload = self._load(job, placement, check)
            forget_old_and_departed(self.workload)
        work, weights = self.workload, request.weights
        if refusal := work.refusal():
            raise _Declined(refusal)
        if weights is not None and work.columns and getattr(work.job, "features", work.columns) != work.columns:
            raise _Declined("job")  # now, and not at the first row, which would tell whether there is one
        if work.plan and (request.tests or (request.train and not job.rounds)):
            raise _Declined("job")  # the plan covers neither

        def compute() -> Reply:
            if request.tests:
                return spread(request, work)
            return summarize(work) if weights is None else work_on(self.name, request, weights, work, check)

        return self.gate.paid_for(request, work.plan, work.ledger, placement.policy, compute)

    def _read_job_and_settings(self, request: Request) -> tuple[Job, Placement]:
        """A real site reads its settings for every request, so that a tightened policy holds from the next one."""
        asked = self._asked if self._asked and self._asked[0] == request.job else None
        if asked and self.home.simulated:
            return asked[1:]
        job = parse_job(request.job)
        with _blaming("settings"):
            placement = self._place(job)
            choose_device(placement.device)
        if not asked or asked[2] != placement:
            self._asked, self.workload = (request.job, job, placement), None
        return job, placement

    def _place(self, job: Job) -> Placement:
        return find_placement(self.name, self.home, job)

    def _load(self, job: Job, placement: Placement, check: Callable[[], None]) -> Workload:
        return load_workload(self.name, self.home, job, placement, check)

    def _admit(self, job: Job, policy: Policy) -> None:
        if policy.tasks is not None and job.task not in policy.tasks:
            raise _Declined("task")
        if not policy.accepts(job.privacy.unit if job.privacy else None):
            raise _Declined("needs_privacy")
        if policy.unit and self.home.accepts_code:
            raise _Declined("accepts_code")

    def _failure(self, error: Exception) -> Failure:
        if isinstance(error, _Declined):
            code, detail = error.code, str(error.__cause__ or CAUSES[error.code])
        else:
            code = next((code for kind, code in _CODES if isinstance(error, kind)), "internal")
            detail = "".join(traceback.format_exception(error)) if code == "internal" else str(error)
        with (self.home.state / "errors.log").open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {self.gate.job_id} {code}: {detail}\n")
        # NVFlare can stream its logs to the server, so a real site keeps the detail out of them.
        log.warning("%s: %s", self.name, detail if self.home.simulated else f"{CAUSES[code]}. See errors.log.")
        return Failure(code=code)


@contextmanager
def _blaming(code: FailureCode) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise _Declined(code) from error

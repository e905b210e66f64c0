"""The one site. It answers the server's requests, whichever engine carries them."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import torch

from fedward.core.errors import UserError, is_disk_full
from fedward.core.job import Job
from fedward.core.messages import CAUSES, Done, Failure, FailureCode, Reply, Request
from fedward.core.progress import log
from fedward.privacy.ledger import DamagedLedger, Ledger, OverBudget, OverPlan, TooLittleNoise
from fedward.privacy.plan import plan_for
from fedward.site.admission import Declined, check_job, min_patients, noise_hides_patients
from fedward.site.gate import Gate
from fedward.site.hardware import choose_device
from fedward.site.home import Home
from fedward.site.model_checks import require_independent_rows
from fedward.site.side_channels import Failures, coarse_deadline, padding
from fedward.site.spread import forget_old_and_departed, spread
from fedward.site.work import Check, summarize, work_on
from fedward.site.workload import (
    Placement,
    Workload,
    find_placement,
    ledger_of,
    prepare_data,
    site_settings,
    split_data,
)
from fedward.tasks import parse_job
from fedward.tasks.data import Dataset

_CODES: tuple[tuple[type[Exception], FailureCode], ...] = (
    (OverBudget, "budget"),
    (OverPlan, "plan"),
    (TooLittleNoise, "weak_privacy"),
    (DamagedLedger, "ledger"),
    (UserError, "job"),
    (MemoryError, "memory"),
    (torch.OutOfMemoryError, "memory"),
)
_MAY_DEPEND_ON_DATA: tuple[FailureCode, ...] = ("data", "job", "deadline", "memory", "disk", "internal")


class Site:
    """Holds nothing that a new process could not rebuild from the next request.

    Each request passes the stages before its own, so a server gains nothing by skipping one.
    """

    def __init__(self, name: str, home: Home, job_id: str) -> None:
        self.name, self.home, self.gate = name, home, Gate(home, job_id)
        self.workload: Workload | None = None
        self._dataset: Dataset | None = None
        self._failures = Failures(home.state)
        self._parsed: tuple[dict[str, object], Job] | None = None
        self._admitted: tuple[Job, Placement] | None = None
        self._reserved: dict[str, Ledger] = {}

    def answer(self, request: Request, aborted: Callable[[], bool] = lambda: False) -> Reply:
        job = None
        try:
            self.home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            job = self._parse(request)
            reply = self._answer(request, job, aborted)
        except Exception as error:  # whatever it says stays here
            reply = self._failure(error)
        return self.gate.release(request, reply, job.task if job else None)

    def leave(self) -> None:
        """Give back the budget that this job reserved and did not use."""
        for run, ledger in list(self._reserved.items()):
            ledger.release(run, self.gate.job_id)

    def _parse(self, request: Request) -> Job:
        if self._parsed is None or self._parsed[0] != request.job:
            job = parse_job(request.job)
            self._parsed = (request.job, job.quickened() if self.home.is_quick else job)
        return self._parsed[1]

    def _answer(self, request: Request, job: Job, aborted: Callable[[], bool]) -> Reply:
        if request.stage == "leave":
            self.leave()
            return Done()
        placement = self._admit(request, job)
        if request.stage == "admit":
            return Done()
        if job.privacy and not self.home.simulated:
            return self._guarded(request, job, placement, aborted)
        return self._from_data(request, job, placement, _deadline(request.seconds, aborted))

    def _admit(self, request: Request, job: Job) -> Placement:
        """Apply the policy, and reserve the rest of the run's cost. It reads no data."""
        placement, plan = self._placement_for(job), plan_for(job)
        if plan is None:
            if not self.home.simulated:
                ledger_of(job, placement, self.home).events()  # a damaged ledger stops every job
            return placement
        if request.tests or (request.train and not job.rounds):
            raise Declined("job")  # the plan covers neither
        if self._failures.too_many:
            raise Declined("failures")
        policy, ledger = placement.policy, ledger_of(job, placement, self.home)
        hides_patients = min_patients(policy, self.home) > 0 and noise_hides_patients(plan, policy)
        ledger.reserve(request.run, self.gate.job_id, plan.whole_run, policy, hides_patients)
        self._reserved[request.run] = ledger
        return placement

    def _placement_for(self, job: Job) -> Placement:
        """A real site reads its settings for every request, so that a tightened policy holds from the next one."""
        if self.home.simulated and self._admitted and self._admitted[0] is job:
            return self._admitted[1]
        placement = self._place(job)
        if self._admitted != (job, placement):
            self._dataset = self.workload = None
        self._admitted = (job, placement)
        return placement

    def _place(self, job: Job) -> Placement:
        with _blaming("settings"):
            settings = site_settings(self.name, self.home, job)
        check_job(job, plan_for(job), settings.policy, self.home)
        require_independent_rows(job)
        with _blaming("settings"):
            choose_device(settings.device)
            return find_placement(settings, self.home, job)

    def _guarded(self, request: Request, job: Job, placement: Placement, aborted: Callable[[], bool]) -> Reply:
        """Answer a private request so that its timing and its failures tell little."""
        started = time.monotonic()
        try:
            return self._from_data(request, job, placement, _deadline(coarse_deadline(request.seconds), aborted))
        except Exception as error:
            if not aborted() and _code_of(error) in _MAY_DEPEND_ON_DATA:
                self._failures.note()
            raise
        finally:
            time.sleep(padding(time.monotonic() - started))

    def _from_data(self, request: Request, job: Job, placement: Placement, check: Check) -> Reply:
        with _blaming("data"):
            if self._dataset is None or not self._dataset.is_current():
                self._dataset = self.workload = None
                self._dataset = self._prepare(job, placement, check)
            if request.stage == "prepare":
                return Done()
            if self.workload is None:
                self.workload = self._split(job, placement, self._dataset)
                forget_old_and_departed(self.workload)
        work, weights = self.workload, request.weights
        if weights is not None and work.columns and getattr(job, "features", work.columns) != work.columns:
            raise Declined("job")  # now, and not at the first row, which would tell whether there is one

        def compute() -> Reply:
            if request.tests:
                return spread(request, work)
            return summarize(work) if weights is None else work_on(self.name, request, weights, work, check)

        return self.gate.paid_for(request, work, ledger_of(job, placement, self.home), compute)

    def _prepare(self, job: Job, placement: Placement, check: Check) -> Dataset:
        return prepare_data(self.name, self.home, job, placement, check)

    def _split(self, job: Job, placement: Placement, dataset: Dataset) -> Workload:
        return split_data(self.name, self.home, job, placement, dataset)

    def _failure(self, error: Exception) -> Failure:
        code = _code_of(error)
        if code == "internal":
            cause, detail = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
        else:
            cause = detail = str(error.__cause__ or CAUSES[code]) if isinstance(error, Declined) else str(error)
        with suppress(OSError), (self.home.state / "errors.log").open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {self.gate.job_id} {code}: {detail}\n")
        # NVFlare can stream its logs to the server, so a real site keeps the detail out of them.
        if not self.home.simulated:
            log.warning("%s: %s. See errors.log.", self.name, CAUSES[code])
        else:
            log.warning("%s: %s", self.name, cause if cause == detail else f"{cause}\n{detail}")
        return Failure(code=code)


def _code_of(error: Exception) -> FailureCode:
    if is_disk_full(error):
        return "disk"
    if isinstance(error, Declined):
        return error.code
    return next((code for kind, code in _CODES if isinstance(error, kind)), "internal")


def _deadline(seconds: float, aborted: Callable[[], bool]) -> Check:
    """A check that raises once the time is up, or the job is aborted."""
    ends = time.monotonic() + seconds

    def check() -> None:
        if aborted() or time.monotonic() > ends:
            raise Declined("deadline")

    return check


@contextmanager
def _blaming(code: FailureCode) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise Declined(code) from error

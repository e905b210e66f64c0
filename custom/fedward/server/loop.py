"""The one round loop: summaries, rounds of training and validation, then one test of the best round."""

import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fedward.core.errors import RunFailed, UserError, is_disk_full
from fedward.core.job import Job
from fedward.core.messages import Request, Stage, Summary, Test, Weights
from fedward.core.model_file import THIS_SITE, is_model, read_card
from fedward.core.progress import log
from fedward.core.usage import peak_memory
from fedward.privacy.plan import Plan, plan_for
from fedward.server.attendance import Attendance, Membership, require_company
from fedward.server.history import NO_TRAINING_DATA, History, Round, round_record
from fedward.server.inbox import Inbox, size_of
from fedward.server.roster import Federation, Roster, quorum, require, sample_sites
from fedward.server.selection import Candidate, is_better, note_test, scores_of, threshold_for
from fedward.server.spending import carry_forward, describe_plan, note_spending
from fedward.server.spread import add_intervals
from fedward.server.start import initial_model, settle_job
from fedward.server.state import Checkpoint, RunState
from fedward.strategies.averaging import initial_state, next_model
from fedward.strategies.optimizers import server_optimizer
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import CENTRE

SECONDS_TO_LEAVE = 30
FULL_DISK = "The server's disk is full. Free some of it, and run the job again to resume."


class Observer(Protocol):
    def round_scored(self, history: History, record: Round) -> None: ...

    def finished(self, history: History, best: Weights | None) -> None: ...


class RoundLoop:
    def __init__(
        self,
        job: Job,
        federation: Federation,
        observer: Observer,
        weights: Path | None,
        checkpoint: Checkpoint | None = None,
        membership: Membership | None = None,
    ) -> None:
        """`weights` is a model to start from, or a backbone's weights."""
        self.job, self.task = job, get_task(job.task)
        self.federation, self.observer, self.membership = federation, observer, membership
        self.given, self.checkpoint = weights, checkpoint
        self.start = read_card(weights) if weights and is_model(weights) else None
        # Sites reserve and charge by the run's id, so a private run has the same one however early an attempt ends.
        tag = checkpoint.fingerprint if checkpoint and job.privacy else uuid.uuid4().hex
        self.state = RunState(History(run=f"{job.run_name}-{tag[:8]}", job=job.model_dump(mode="json")))
        self.plan: Plan | None = None
        self._admitted: set[str] = set()

    @property
    def history(self) -> History:
        return self.state.history

    def run(self) -> History:
        """Raises unless the run completes. Either way the observer learns how it ended."""
        self._clock = time.monotonic()
        self.roster = Roster(self.federation, self.task.score_sizes)
        try:
            with peak_memory() as self._peak:
                self._resume()
                if self.history.status != "completed":
                    self._complete()
        except BaseException as error:
            self.history.status, self.history.resumable = "failed", getattr(error, "resumable", False)
            self.history.error = describe_failure(error)
            raise
        finally:
            self._count_time()
            best = self.state.best
            self.observer.finished(self.history, best.weights if best and self.job.rounds else None)
        return self.history

    def _resume(self) -> None:
        if not (self.checkpoint and (state := self.checkpoint.load())):
            return
        self.state, self.job = state, parse_job(state.history.job)
        done = state.history.rounds
        if state.history.status == "completed":
            log.info("%s", already_completed(self.job))
        else:
            log.info("Resuming the run '%s' after round %d", self.job.run_name, len(done))
            state.history.resumed_after.append(len(done))
            done = done[:-1]  # the next request validates the last one
        for record in done:
            self.observer.round_scored(state.history, record)

    def _complete(self) -> None:
        try:
            self._begin()
            self._train()
            self._test()
        except RunFailed:
            if self.state.weights:
                self._save()
            raise
        finally:
            self._leave()
        self.history.status = "completed"
        self._save()

    def _begin(self) -> None:
        summaries = self._gather_summaries()
        self.job = settle_job(self.job, summaries, self.history)
        self.plan = plan_for(self.job)
        if self.plan:
            self.history.privacy = describe_plan(self.job, self.plan, self.history)
        if start := self.start:
            self.history.synthetic_data |= start.synthetic_data
            self.history.earlier_sites = start.trained_at
            carry_forward(self.history, self.plan, start)
        if not self.state.weights:
            self.state.weights, parameters = initial_model(self.job, summaries, self.given)
            self.state.optimizer = initial_state(server_optimizer(self.job), self.state.weights, parameters)
            self._save()

    def _gather_summaries(self) -> dict[str, Summary]:
        attendance = Attendance(self.job, self.history, self.federation.site_names(), self.membership)
        attendance.admit(self._ask_stage)
        attendance.pass_stage("prepare", self._ask_stage)
        return attendance.pass_stage("work", self._ask_stage).summaries

    def _ask_stage(self, stage: Stage, sites: Sequence[str], least: int) -> Inbox:
        request = Request(run=self.history.run, job=self.history.job, seconds=self.job.prepare_deadline, stage=stage)
        self._admitted.update(sites)
        return self._ask(dict.fromkeys(sites, request), least)

    def _leave(self) -> None:
        """Have the sites give back the budget that the run reserved and did not use."""
        if self.job.privacy:
            request = Request(run=self.history.run, job=self.history.job, seconds=SECONDS_TO_LEAVE, stage="leave")
            with suppress(RunFailed):  # when a job is aborted, its sites leave by themselves
                self.federation.ask(Inbox(dict.fromkeys(sorted(self._admitted), request), {}))

    def _train(self) -> None:
        job, history = self.job, self.history
        sizes = {site: own["train"] if own else 1 for site, own in history.samples.items() if not own or own["train"]}
        if job.rounds:
            idle = dict.fromkeys(history.samples.keys() - sizes.keys(), NO_TRAINING_DATA)
            require_company(job, sizes, history.absent | idle, self.membership)
        log.info("Running %s for %d rounds at %d sites", job.name, job.rounds, len(history.samples))
        # A round's request also validates the round before it, so the last round needs one request more.
        for number in range(len(history.rounds) + 1, job.rounds + 2):
            started = time.monotonic()
            trainers = sample_sites(job, sizes, number) if number <= job.rounds and not history.stopped else []
            inbox = self._ask_round(number, trainers)
            if history.rounds:
                self._validate(inbox)
            if not trainers or self._should_stop(inbox, len(trainers)):
                break
            _require(inbox, len(inbox.updates), quorum(job, len(trainers)), f"sent a usable update in round {number}")
            self._step(number, inbox.updates, sizes if job.weighting == "samples" else dict.fromkeys(sizes, 1))
            history.rounds.append(round_record(number, time.monotonic() - started, inbox, sizes))
            del inbox  # it holds the updates and the model before them
            if self.checkpoint and self.checkpoint.is_due:
                self._save()
        if self.state.best is None:
            self.state.best = Candidate(len(history.rounds), self.state.weights, {})
            history.best_round, history.threshold = len(history.rounds), self.start.threshold if self.start else CENTRE

    def _ask_round(self, number: int, trainers: Sequence[str]) -> Inbox:
        validates = number - 1 in self.plan.validated_rounds if self.plan else number > 1
        score = "validation" if validates else None
        requests = {
            site: self._request(site, round=number, weights=self.state.weights, score=score, train=site in trainers)
            for site in (self.history.samples if validates else trainers)
        }
        return self._ask(requests, quorum(self.job, len(requests)))

    def _step(self, number: int, updates: Mapping[str, Weights], shares: Mapping[str, float]) -> None:
        state = self.state
        weights, optimizer = next_model(server_optimizer(self.job), state.weights, state.optimizer, updates, shares)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise RunFailed(f"The model diverged in round {number}. Lower server_lr.")
        state.weights, state.optimizer = weights, optimizer

    def _validate(self, inbox: Inbox) -> None:
        record = self.history.rounds[-1]
        if inbox.scores and len(inbox.scores) >= quorum(self.job, len(inbox.requests)):
            threshold = threshold_for(self.task, inbox.scores.values())
            record.validation = scores_of(self.task, inbox, threshold)
            merits = {frozenset(inbox.scores): self.task.merit(record.validation.pooled)}
            candidate = Candidate(record.round, self.state.weights, inbox.scores, merits)
            if is_better(self.task, candidate, self.state.best):
                self.state.best, self.history.best_round, self.history.threshold = candidate, record.round, threshold
        elif "diverged" in inbox.codes.values():
            raise RunFailed(f"The model diverged in round {record.round}: its scores are not finite. Lower lr.")
        self.observer.round_scored(self.history, record)

    def _should_stop(self, inbox: Inbox, trainers: int) -> bool:
        history, best, least = self.history, self.state.best, quorum(self.job, trainers)
        spent = sum(inbox.requests[site].train for site, code in inbox.codes.items() if code in ("budget", "plan"))
        if history.rounds and len(inbox.updates) < least <= len(inbox.updates) + spent:
            history.stopped = "the sites' privacy budgets are spent"
        elif self.job.patience and best and inbox.scores and len(history.rounds) - best.round >= self.job.patience:
            history.stopped = f"validation has not improved since round {best.round}"
        if history.stopped:
            log.info("Stopping early: %s", history.stopped)
        return bool(history.stopped)

    def _test(self) -> None:
        best, threshold = self.state.best, self.history.threshold
        if best is None or threshold is None or (self.plan and self.plan.noise_for("test") is None):
            return
        fields, sites = {"round": best.round, "weights": best.weights, "threshold": threshold}, self.history.samples
        earlier, least = self.history.earlier_sites, quorum(self.job, len(sites))
        trained = sites if self.job.rounds or THIS_SITE in earlier else earlier
        inbox = self._ask(
            {site: self._request(site, score="test" if site in trained else "all", **fields) for site in sites}, least
        )
        # A site that paid for the test and then lost its reply can never score it, and must not hold up the others.
        excused = list(inbox.codes.values()).count("plan") if inbox.scores else 0
        _require(inbox, len(inbox.scores) + excused, least, "scored the test")
        note_test(self.task, inbox, self.history, threshold)
        if not self.plan:
            add_intervals(self.task, self.job, self.history, inbox.scores, self._ask_spread)

    def _ask_spread(self, tests: Mapping[str, Mapping[str, Test]]) -> Inbox:
        return self._ask({site: self._request(site, tests=own) for site, own in tests.items()}, 0)

    def _request(self, site: str, **fields: Any) -> Request:
        units = (self.history.samples[site] or {}).get("train") or None
        return Request(run=self.history.run, job=self.history.job, seconds=self.job.deadline, units=units, **fields)

    def _ask(self, requests: Mapping[str, Request], least: int) -> Inbox:
        inbox, history = self.roster.ask(requests, least), self.history
        size = size_of(next((request.weights for request in requests.values()), None))
        for site in requests.keys() - inbox.silent:
            history.bytes_received[site] = history.bytes_received.get(site, 0) + size
            history.bytes_sent[site] = history.bytes_sent.get(site, 0) + size * (site in inbox.updates)
        history.peak_memory = max(history.peak_memory, self._peak())
        if self.job.privacy:
            note_spending(self.history, inbox.epsilons)
        return inbox

    def _count_time(self) -> None:
        self.history.seconds += time.monotonic() - self._clock
        self._clock = time.monotonic()

    def _save(self) -> None:
        if self.checkpoint:
            self._count_time()
            self.checkpoint.save(self.state)


def _require(inbox: Inbox, count: int, least: int, did: str) -> None:
    require(count, len(inbox.requests), least, did, inbox.dropped, inbox.may_go_better)


def describe_failure(error: BaseException) -> str:
    if isinstance(error, RunFailed | UserError):
        return str(error)
    if is_disk_full(error):
        return FULL_DISK
    return "It was interrupted." if isinstance(error, KeyboardInterrupt) else repr(error)


def already_completed(job: Job) -> str:
    return (
        f"The run '{job.run_name}' has already completed, and these are its results. "
        "To run the job again, set `run` to a new name."
    )

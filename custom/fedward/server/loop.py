"""The one round loop: summaries, rounds of training and validation, then one test of the best round."""

import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np

from fedward.core.errors import RunFailed, UserError
from fedward.core.job import Job
from fedward.core.messages import Request, Summary, Test, Weights
from fedward.core.model_file import THIS_SITE, is_model, read_card
from fedward.core.progress import log
from fedward.core.usage import peak_memory
from fedward.privacy.plan import Plan, plan_for
from fedward.server.history import History, Round, round_record
from fedward.server.inbox import Inbox, size_of
from fedward.server.roster import Federation, Roster, quorum, require, sample_sites
from fedward.server.selection import Candidate, is_better, note_test, scores_of, threshold_for
from fedward.server.spending import carry_forward, describe_plan, note_spending
from fedward.server.spread import add_intervals
from fedward.server.start import initial_model, settle_job
from fedward.server.state import Checkpoint, RunState
from fedward.strategies.averaging import initial_state, next_model
from fedward.strategies.optimizers import server_optimizer
from fedward.tasks import get_task
from fedward.tasks.base import CENTRE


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
    ) -> None:
        """`weights` is a model to start from, or a backbone's weights."""
        self.job, self.task = job, get_task(job.task)
        self.federation, self.observer = federation, observer
        self.given, self.checkpoint = weights, checkpoint
        self.start = read_card(weights) if weights and is_model(weights) else None
        self.state = RunState(History(run=f"{job.run_name}-{uuid.uuid4().hex[:8]}", job=job.model_dump(mode="json")))
        self.plan: Plan | None = None

    @property
    def history(self) -> History:
        return self.state.history

    def run(self) -> History:
        """Raises unless the run completes. Either way the observer learns how it ended."""
        self._clock = time.monotonic()
        try:
            with TemporaryDirectory(prefix="fedward-updates-") as spool, peak_memory() as self._peak:
                self.roster = Roster(self.federation, self.task.score_sizes, Path(spool))
                self._begin()
                self._train()
                self._test()
            self.history.status = "completed"
            self._save()
        except BaseException as error:
            self.history.status, self.history.resumable = "failed", getattr(error, "resumable", False)
            self.history.error = str(error) if isinstance(error, RunFailed | UserError) else repr(error)
            raise
        finally:
            self._count_time()
            self.observer.finished(
                self.history, best.weights if (best := self.state.best) and self.job.rounds else None
            )
        return self.history

    def _begin(self) -> None:
        submitted = self.history.job
        if self.checkpoint and (state := self.checkpoint.load()):
            self.state, state.history.status = state, "running"
            self.history.resumed_after.append(len(self.history.rounds))
            log.info("Resuming the run '%s' after round %d", self.job.run_name, len(self.history.rounds))
            for record in self.history.rounds[:-1]:
                self.observer.round_scored(self.history, record)
        elif self.checkpoint:
            self._save()  # so that a second attempt repeats this one's first request, which a private site has paid for
        summaries = self._gather_summaries(submitted)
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

    def _gather_summaries(self, job: dict[str, Any]) -> dict[str, Summary]:
        """At the start every site must be ready, so that a mistake is mended before hours of training."""
        sites = sorted({*(self.job.sites or self.federation.site_names()), *self.history.samples})
        least = quorum(self.job, len(sites)) if self.history.rounds else self.job.quorum or max(1, len(sites))
        request = Request(run=self.history.run, job=job, seconds=self.job.prepare_deadline)
        inbox = self._ask(dict.fromkeys(sites, request), least)
        self.history.absent = inbox.dropped
        require(len(inbox.summaries), least, "are ready", inbox)
        return inbox.summaries

    def _train(self) -> None:
        job, history = self.job, self.history
        sizes = {site: own["train"] if own else 1 for site, own in history.samples.items() if not own or own["train"]}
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
            require(len(inbox.updates), quorum(job, len(trainers)), f"sent a usable update in round {number}", inbox)
            self._step(number, inbox.updates, sizes if job.weighting == "samples" else dict.fromkeys(sizes, 1))
            history.rounds.append(round_record(number, time.monotonic() - started, inbox, sizes))
            del inbox  # it holds the updates and the model before them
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
        self.observer.round_scored(self.history, record)

    def _should_stop(self, inbox: Inbox, trainers: int) -> bool:
        history, best, least = self.history, self.state.best, quorum(self.job, trainers)
        spent = sum(inbox.requests[site].train for site, code in inbox.codes.items() if code == "budget")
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
        require(len(inbox.scores) + list(inbox.codes.values()).count("budget"), least, "scored the test", inbox)
        if inbox.scores:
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

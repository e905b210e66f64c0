"""The one round loop: summaries, rounds of training and validation, then one test of the best round."""

import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np

from fedward.core.errors import RunFailed, UserError
from fedward.core.job import Job
from fedward.core.messages import Request, Summary, Weights, pool
from fedward.core.progress import log
from fedward.core.seeds import generator
from fedward.server.history import History, Round, Scores
from fedward.server.inbox import Inbox
from fedward.server.selection import Candidate, is_better, scores_of
from fedward.server.start import initial_model
from fedward.strategies.averaging import initial_state, next_model
from fedward.strategies.optimizers import server_optimizer
from fedward.tasks import get_task


class Federation(Protocol):
    """How the loop reaches the sites."""

    def site_names(self) -> Sequence[str]: ...

    def ask(self, inbox: Inbox) -> None:
        """Send each of the inbox's requests, fill it until it is complete or the deadline passes, and close it."""


class Observer(Protocol):
    def round_scored(self, history: History, record: Round) -> None: ...

    def finished(self, history: History, best: Weights | None) -> None: ...


def sample_sites(job: Job, sites: Collection[str], number: int) -> list[str]:
    count = max(1, int(job.site_fraction * len(sites) + 0.5))
    names = sorted(sites)
    return sorted(names[index] for index in generator(job.seed, "sites", number).permutation(len(names))[:count])


class RoundLoop:
    def __init__(self, job: Job, federation: Federation, observer: Observer, backbone_weights: Path | None) -> None:
        self.job, self.task = job, get_task(job.task)
        self.federation, self.observer, self.backbone_weights = federation, observer, backbone_weights
        self.history = History(job=job.model_dump(mode="json"))
        self.best: Candidate | None = None

    def run(self) -> History:
        """Raises unless the run completes. Either way the observer learns how it ended."""
        started = time.monotonic()
        try:
            with TemporaryDirectory(prefix="fedward-updates-") as spool:
                self.spool = Path(spool)
                self._train(self._gather_summaries())
                self._test()
            self.history.status = "completed"
        except BaseException as error:
            self.history.status = "failed"
            self.history.error = str(error) if isinstance(error, RunFailed | UserError) else repr(error)
            raise
        finally:
            self.history.seconds = time.monotonic() - started
            self.observer.finished(self.history, self.best.weights if self.best else None)
        return self.history

    def _gather_summaries(self) -> dict[str, Summary]:
        sites = self.federation.site_names()
        inbox = self._ask(dict.fromkeys(sites, self._request(self.job.prepare_deadline)))
        summaries, self.history.absent = inbox.summaries, inbox.dropped
        _require(len(summaries), self.job.quorum or max(1, len(sites)), "are ready", inbox)
        self.history.samples = {site: dict(summary.samples.items()) for site, summary in summaries.items()}
        self.history.synthetic_data = any(summary.synthetic for summary in summaries.values())
        self.history.quick_settings = all(summary.quick for summary in summaries.values())
        if self.history.quick_settings:
            log.warning("No site has settings: this is a quick run on synthetic data, with no pretrained weights.")
            self.job = self.job.quickened()
        if not self.task.backbone(self.job):
            self.job = self.job.model_copy(update={"pretrained": False})
        for side in ("train", "validation", "test"):
            if not any(samples[side] for samples in self.history.samples.values()):
                raise UserError(f"No site has {side} data. A site needs three patients or more to fill its split.")
        self.job = self.task.agree(self.job, summaries)
        self.history.job = self.job.model_dump(mode="json")
        return summaries

    def _train(self, summaries: Mapping[str, Summary]) -> None:
        job, optimizer = self.job, server_optimizer(self.job)
        weights, parameters = initial_model(job, summaries, self.backbone_weights)
        state = initial_state(optimizer, weights, parameters)
        sizes = {site: summary.samples["train"] for site, summary in summaries.items() if summary.samples["train"]}
        shares = sizes if job.weighting == "samples" else dict.fromkeys(sizes, 1)
        log.info("Training %s for %d rounds at %d sites", job.name, job.rounds, len(summaries))
        # A round's request also validates the round before it, so the last round needs one request more.
        for number in range(1, job.rounds + 2):
            started = time.monotonic()
            trainers = sample_sites(job, sizes, number) if number <= job.rounds else []
            inbox = self._ask_round(number, weights, trainers)
            if number > 1:
                self._validate(weights, inbox)
            if not trainers or self._stop_early(number - 1):
                return
            _require(len(inbox.updates), self._quorum(len(trainers)), f"sent a usable update in round {number}", inbox)
            weights, state = next_model(optimizer, weights, state, inbox.updates, shares)
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise RunFailed(f"The model diverged in round {number}. Lower server_lr.")
            self.history.rounds.append(_record(number, time.monotonic() - started, inbox, sizes))
            del inbox  # it holds the updates and the model before them

    def _ask_round(self, number: int, weights: Weights, trainers: Sequence[str]) -> Inbox:
        score = "validation" if number > 1 else None
        requests = {
            site: self._request(self.job.deadline, round=number, weights=weights, score=score, train=site in trainers)
            for site in (self.history.samples if score else trainers)
        }
        return self._ask(requests)

    def _validate(self, weights: Weights, inbox: Inbox) -> None:
        record = self.history.rounds[-1]
        if len(inbox.scores) >= self._quorum(len(inbox.requests)):
            threshold = self.task.choose_threshold(pool(inbox.scores.values()))
            record.validation = self._scores(inbox, threshold)
            if is_better(self.task, candidate := Candidate(record.round, weights, inbox.scores), self.best):
                self.best, self.history.best_round, self.history.threshold = candidate, record.round, threshold
        self.observer.round_scored(self.history, record)

    def _stop_early(self, scored: int) -> bool:
        if self.job.patience and self.best and scored - self.best.round >= self.job.patience:
            log.info("Stopping early: validation has not improved since round %d", self.best.round)
            self.history.stopped_early = True
        return self.history.stopped_early

    def _test(self) -> None:
        threshold = self.history.threshold
        if self.best is None or threshold is None:
            raise RunFailed("No round could be validated, so there is no best model.")
        request = self._request(
            self.job.deadline, round=self.best.round, weights=self.best.weights, score="test", threshold=threshold
        )
        inbox = self._ask(dict.fromkeys(self.history.samples, request))
        _require(len(inbox.scores), self._quorum(len(inbox.requests)), "scored the test", inbox)
        self.history.test = self._scores(inbox, threshold)

    def _scores(self, inbox: Inbox, threshold: float) -> Scores:
        scores = scores_of(self.task, inbox.scores, threshold)
        scores.dropped = {site: cause for site, cause in inbox.dropped.items() if site not in inbox.scores}
        return scores

    def _request(self, seconds: float, **fields: Any) -> Request:
        return Request(job=self.history.job, seconds=seconds, **fields)

    def _ask(self, requests: Mapping[str, Request]) -> Inbox:
        inbox = Inbox(requests, self.task.score_sizes, self.spool)
        self.federation.ask(inbox)
        for site, cause in inbox.dropped.items():
            log.warning("Dropped %s: %s.", site, cause)
        return inbox

    def _quorum(self, asked: int) -> int:
        return min(self.job.quorum, asked) if self.job.quorum else asked // 2 + 1


def _require(count: int, quorum: int, did: str, inbox: Inbox) -> None:
    if count < quorum:
        causes = "".join(f" {site}: {cause}." for site, cause in inbox.dropped.items())
        raise RunFailed(f"Only {count} of {len(inbox.requests)} sites {did}, and the quorum is {quorum}.{causes}")


def _record(number: int, seconds: float, inbox: Inbox, sizes: Mapping[str, int]) -> Round:
    losses = {site: loss for site, loss in inbox.losses.items() if loss is not None}
    pooled = float(np.average(list(losses.values()), weights=[sizes[site] for site in losses])) if losses else None
    training = Scores(pooled={"loss": pooled}, sites={site: {"loss": loss} for site, loss in inbox.losses.items()})
    return Round(round=number, seconds=seconds, sites=sorted(inbox.updates), dropped=inbox.dropped, training=training)

"""How long a study's cells will take, from a short trial of each kind of cell on this machine."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from fedward.core.job import Job
from fedward.site.hardware import choose_device, place
from fedward.site.scoring import score_records
from fedward.site.training import train_round
from fedward.study.cell_run import sites_of
from fedward.study.cells import Cell
from fedward.study.cohort import Cohort
from fedward.study.pruning import REDUCTION, RUNGS
from fedward.tasks import get_task
from fedward.tasks.base import CENTRE
from fedward.tasks.data import Record
from fedward.tasks.weights import get_weights, set_weights

SECONDS_OF_A_TRIAL = 2.0
MOST_RECORDS = 32
PRIVATE_SLOWDOWN = 2
_NO_BEARING_ON_SPEED = {
    "strategy", "rounds", "seed", "local_epochs", "lr", "mu", "server_lr", "tau", "beta1", "beta2", "privacy",
    "schedule", "weight_decay",
}  # fmt: skip


@dataclass(frozen=True)
class Pace:
    """In seconds: for each sample, and for each site in a round."""

    training: float
    validating: float
    testing: float
    exchange: float


class _Enough(Exception):
    pass


def forecast(cells: Sequence[Cell], cohort: Cohort, workers: int, threads: int) -> float:
    """Seconds until all are done."""
    torch.set_num_threads(threads)
    paces: dict[str, Pace] = {}
    by_name = {cell.name: cell for cell in cells}

    @cache
    def sizes(name: str) -> tuple[int, int, int, int]:
        sites = sites_of(cell := by_name[name], cohort)
        tests = [
            own["test"]
            for site, own in cohort.parts(cell.job, cell.contender.layout, cell.fold).items()
            if site in sites
        ]
        tests += [cohort.records(cell.job)[source] for source in cohort.spec.external]
        sides = ([own["train"] for own in sites.values()], [own["validation"] for own in sites.values()], tests)
        train, validation, test = (sum(record.samples for own in side for record in own) for side in sides)
        return len(sites), train, validation, test

    firsts: dict[object, str] = {}
    seconds = []
    for cell in cells:
        job, key = cell.job, cell.job.model_dump_json(exclude=_NO_BEARING_ON_SPEED)
        if key not in paces:
            paces[key] = _pace(job, cohort)
        pace, first = paces[key], firsts.setdefault((cell.contender, cell.fold), cell.name)
        sites, train, validation, test = sizes(first)
        steps = job.privacy if job.privacy and job.privacy.unit != "site" else None
        passes = PRIVATE_SLOWDOWN * steps.steps * steps.sample_rate if steps else job.local_epochs
        each_round = (
            job.site_fraction * passes * train * pace.training + validation * pace.validating + sites * pace.exchange
        )
        whole = job.rounds * each_round + test * pace.testing
        is_pruned = cohort.spec.search == "prune" and cell.name != first
        seconds.append(whole * (RUNGS + 1) / REDUCTION**RUNGS if is_pruned else whole)
    return max(sum(seconds) / workers, *seconds, 0)


def _pace(job: Job, cohort: Cohort) -> Pace:
    task, records = get_task(job.task), next(iter(cohort.records(job).values()))[:MOST_RECORDS]
    if "features" in type(job).model_fields:
        job = job.model_copy(update={"features": next(iter(cohort.columns.values()))})
    model, moments = place(task.build_model(job), choose_device()), list[float]()

    def check() -> None:
        moments.append(time.perf_counter())
        if len(moments) > 3 and moments[-1] - moments[1] > SECONDS_OF_A_TRIAL:
            raise _Enough

    feed = task.feed(records, job, model)
    with suppress(_Enough):
        train_round(task, model, feed, job.changed({"local_epochs": 100, "rounds": 1}), 1, 0, check, "")
    scored, started = records[:8], time.perf_counter()
    score_records(scored, job, model, None)
    validated = time.perf_counter()
    score_records(scored, job, model, CENTRE)
    tested = time.perf_counter()
    set_weights(model, get_weights(model))
    return Pace(
        training=float(np.diff(moments[1:]).mean()) * feed.steps / _samples(records),
        validating=(validated - started) / _samples(scored),
        testing=(tested - validated) / _samples(scored),
        exchange=5 * (time.perf_counter() - tested) + 1e-3,  # the server also checks, spools and sums each update
    )


def _samples(records: Sequence[Record]) -> int:
    return sum(record.samples for record in records)

"""Counts, moments and scores under differential privacy."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedward.core.job import Job
from fedward.core.messages import Statistics
from fedward.core.privacy import Unit
from fedward.privacy import mechanisms
from fedward.tasks import get_task
from fedward.tasks.data import Record


def bounded_sum(records: Sequence[Record], rows: Iterable[np.ndarray], width: int, unit: Unit) -> np.ndarray:
    """The sum of one vector of norm 1 at most for each unit: the mean of its samples' rows, each clipped first."""
    sums: dict[str, np.ndarray] = {}
    counts: dict[str, int] = {}
    for record, own in zip(records, rows, strict=False):
        name = record.keys[0] if unit == "patient" else ""
        sums[name] = sums.get(name, 0) + mechanisms.clipped_rows(own).sum(0)
        counts[name] = counts.get(name, 0) + len(own)
    return sum((total / (1 if unit == "record" else max(counts[n], 1)) for n, total in sums.items()), np.zeros(width))


def deviation(unit: Unit, noise: float) -> float:
    """A site's vector can cross the ball; a patient's or a record's only comes or goes."""
    return noise * (2 if unit == "site" else 1)


def noised_sum(
    records: Sequence[Record], rows: Iterable[np.ndarray], width: int, unit: Unit, noise: float
) -> np.ndarray:
    spread = mechanisms.gaussian((width,), deviation(unit, noise), mechanisms.secret_generator())
    return bounded_sum(records, rows, width, unit) + spread


def private_summary(
    records: Sequence[Record], job: Job, columns: tuple[str, ...], unit: Unit, noise: float
) -> Statistics:
    """The task's noised statistics, the count of `units`, and the `variance` of each entry's noise."""
    task = get_task(job.task)
    width = task.summary_width(columns)
    part = np.sqrt(0.5) if width else 1  # the count and the task's row share the norm

    def rows(record: Record) -> np.ndarray:
        own = mechanisms.clipped_rows(task.summary_rows(record, job, columns))
        return part * np.column_stack([np.ones(len(own)), own])

    total = noised_sum(records, map(rows, records), 1 + width, unit, noise) / part
    return {"units": total[:1], "bounded": total[1:], "variance": np.array([(deviation(unit, noise) / part) ** 2])}


def private_scores(
    records: Sequence[Record], scores: Iterable[Statistics], job: Job, unit: Unit, noise: float
) -> Statistics:
    task = get_task(job.task)
    total = noised_sum(records, map(task.score_rows, scores), task.score_width, unit, noise)
    return task.blank_scores() | task.scores_from_rows(total)

"""Scores from the sites' sums, and the choice of the best round."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fedward.core.messages import Statistics, Weights, pool
from fedward.server.history import Scores
from fedward.tasks.base import Task


@dataclass(frozen=True)
class Candidate:
    round: int
    weights: Weights
    validation: Mapping[str, Statistics]


def scores_of(task: Task, by_site: Mapping[str, Statistics], threshold: float) -> Scores:
    return Scores(
        pooled=task.metrics(pool(by_site.values()), threshold),
        sites={site: task.metrics(scores, threshold) for site, scores in by_site.items()},
    )


def is_better(task: Task, candidate: Candidate, best: Candidate | None) -> bool:
    """Compared on the sites that scored both, or a round would win because a hard site was away."""
    if best is None:
        return _merit(task, candidate, candidate.validation.keys()) is not None
    sites = candidate.validation.keys() & best.validation.keys()
    new, old = _merit(task, candidate, sites), _merit(task, best, sites)
    return new is not None and (old is None or new > old)


def _merit(task: Task, candidate: Candidate, sites: Collection[str]) -> float | None:
    if not sites:
        return None
    pooled = pool(candidate.validation[site] for site in sorted(sites))
    return task.merit(task.metrics(pooled, task.choose_threshold(pooled)))

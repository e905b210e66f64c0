"""Scores from the sites' sums, and the choice of the best round."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedward.core.messages import Statistics, Weights, pool
from fedward.server.history import History, Roc, Scores
from fedward.server.inbox import Inbox
from fedward.tasks.base import Task


@dataclass(frozen=True)
class Candidate:
    round: int
    weights: Weights
    validation: Mapping[str, Statistics]
    merits: dict[frozenset[str], float | None] = field(default_factory=dict)
    """On each set of sites that it has been compared on."""


def _pooled(parts: Iterable[Statistics]) -> Statistics:
    """Noise can take a sum below zero. It is cut off only after pooling, where that biases least."""
    return {name: np.maximum(values, 0) for name, values in pool(parts).items()}


def threshold_for(task: Task, validation: Iterable[Statistics]) -> float:
    return task.choose_threshold(_pooled(validation))


def scores_of(task: Task, inbox: Inbox, threshold: float) -> Scores:
    return Scores(
        pooled=task.metrics(_pooled(inbox.scores.values()), threshold),
        sites={site: task.metrics(_pooled([scores]), threshold) for site, scores in inbox.scores.items()},
        dropped={site: cause for site, cause in inbox.dropped.items() if site not in inbox.scores},
    )


def note_test(task: Task, inbox: Inbox, history: History, threshold: float) -> None:
    history.test = scores_of(task, inbox, threshold)
    history.roc = roc_of(task, _pooled(inbox.scores.values()))
    for site, scores in inbox.scores.items():
        if roc := roc_of(task, _pooled([scores])):
            history.site_rocs[site] = roc
        if not history.privacy["unit"]:
            history.classes.setdefault(site, task.named_classes(scores["samples"]))


def roc_of(task: Task, scores: Statistics) -> Roc | None:
    points = task.roc(scores)
    return None if points is None else Roc(specificity=points[0].tolist(), sensitivity=points[1].tolist())


def is_better(task: Task, candidate: Candidate, best: Candidate | None) -> bool:
    """Compared on the sites that scored both, or a round would win because a hard site was away."""
    if best is None:
        return _merit(task, candidate, candidate.validation.keys()) is not None
    sites = candidate.validation.keys() & best.validation.keys()
    new, old = _merit(task, candidate, sites), _merit(task, best, sites)
    return new is not None and (old is None or new > old)


def _merit(task: Task, candidate: Candidate, sites: Collection[str]) -> float | None:
    if sites and frozenset(sites) not in candidate.merits:
        pooled = _pooled(candidate.validation[site] for site in sorted(sites))
        candidate.merits[frozenset(sites)] = task.merit(task.metrics(pooled, task.choose_threshold(pooled)))
    return candidate.merits.get(frozenset(sites))

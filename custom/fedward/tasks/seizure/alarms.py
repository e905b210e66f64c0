"""Alarms from window scores, and what a clinician asks of them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedward.tasks.seizure.columns import WINDOW_SECONDS
from fedward.tasks.seizure.job import SeizureJob

EVENT_COUNTS = ("seizures", "warned", "false_alarms", "interictal_hours")


class Scored(NamedTuple):
    """Labelled windows of one patient on one clock."""

    clock: tuple[str | None, str | None]
    begins: np.ndarray
    flagged: np.ndarray
    labels: np.ndarray
    coming: np.ndarray


def raise_alarms(begins: np.ndarray, flagged: np.ndarray, job: SeizureJob) -> list[int]:
    """The windows, in time order, that raise an alarm. While one stands, for the preictal time, none follows."""
    looked_at = max(1, round(60 * job.alarm_minutes / WINDOW_SECONDS))
    totals = np.concatenate([[0], np.cumsum(flagged)])
    recent = totals[1:] - totals[np.searchsorted(begins, begins - (looked_at - 0.5) * WINDOW_SECONDS)]
    candidates, alarms = np.flatnonzero(recent >= job.alarm_share * looked_at - 1e-9), []
    while len(candidates):
        alarms.append(int(candidates[0]))
        quiet_until = np.searchsorted(begins, begins[candidates[0]] + 60 * job.preictal_minutes)
        candidates = candidates[max(1, np.searchsorted(candidates, quiet_until)) :]
    return alarms


def count_events(parts: Iterable[Scored], job: SeizureJob) -> np.ndarray:
    """In the order of EVENT_COUNTS. Only a seizure with a preictal window counts: no other could be warned of."""
    by_clock = defaultdict(list)
    for part in parts:
        by_clock[part.clock].append(part[1:])
    counts = np.zeros(len(EVENT_COUNTS))
    for own in by_clock.values():
        columns = [np.concatenate(column) for column in zip(*own, strict=True)]
        begins, flagged, labels, coming = (column[np.argsort(columns[0])] for column in columns)
        alarms = raise_alarms(begins, flagged, job)
        warned = {coming[index] for index in alarms if labels[index]}
        hours = np.count_nonzero(labels == 0) * WINDOW_SECONDS / 3600
        counts += np.array([len(np.unique(coming[labels == 1])), len(warned), (labels[alarms] == 0).sum(), hours])
    return counts

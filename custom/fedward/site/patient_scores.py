"""Each test patient's scores, which stay at the site, and their influence on a figure."""

import json
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from fedward.core.messages import Metrics, Statistics
from fedward.core.tensor_files import read_tensors, write_tensors
from fedward.site.small_groups import Coverage, strata_of
from fedward.tasks.base import CENTRE, Task
from fedward.tasks.data import Record

Influence = dict[str, dict[str, float]]
"""For each metric, each patient who bears on it. NaN where it is not defined without them."""


@dataclass(frozen=True)
class PatientScores:
    """A sparse row for each patient. The rows are centred, so those of different models can be pooled."""

    task: Task
    patients: Sequence[str]
    rows: sparse.csr_array

    @classmethod
    def of(
        cls, task: Task, records: Sequence[Record], scores: Iterable[Statistics], threshold: float
    ) -> "PatientScores":
        each = (task.centred(task.blank_scores() | own, threshold) for own in scores)
        return cls._summed(task, zip((record.keys[0] for record in records), each, strict=False))

    @classmethod
    def _summed(cls, task: Task, scored: Iterable[tuple[str, Statistics]]) -> "PatientScores":
        numbers: dict[str, int] = {}
        owners, places, values = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0)]
        for patient, own in scored:
            row = np.concatenate([own[name] for name in task.score_sizes])
            places.append(np.flatnonzero(row))
            values.append(row[places[-1]])
            owners.append(np.full(len(places[-1]), numbers.setdefault(patient, len(numbers))))
        cells = (np.concatenate(values), (np.concatenate(owners), np.concatenate(places)))
        return cls(task, list(numbers), sparse.csr_array(cells, (len(numbers), sum(task.score_sizes.values()))))

    @classmethod
    def joined(cls, parts: Sequence["PatientScores"]) -> "PatientScores":
        """A patient who is in several parts gets one row."""
        patients, owners = np.unique([name for part in parts for name in part.patients], return_inverse=True)
        merge = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (len(patients), len(owners)))
        return cls(parts[0].task, patients.tolist(), merge @ sparse.vstack([part.rows for part in parts], "csr"))

    @classmethod
    def load(cls, task: Task, path: Path) -> "PatientScores":
        arrays, text = read_tensors(path)
        patients, cells = json.loads(text)["patients"], (arrays["values"], arrays["places"], arrays["starts"])
        return cls(task, patients, sparse.csr_array(cells, (len(patients), sum(task.score_sizes.values()))))

    def save(self, path: Path) -> None:
        arrays = {"values": self.rows.data, "places": self.rows.indices, "starts": self.rows.indptr}
        write_tensors(path, arrays, json.dumps({"format": 1, "patients": list(self.patients)}))

    def only(self, patients: Container[str]) -> "PatientScores":
        kept = [index for index, patient in enumerate(self.patients) if patient in patients]
        return PatientScores(self.task, [self.patients[index] for index in kept], self.rows[kept])

    def without_strata(self) -> "PatientScores":
        return self._summed(
            self.task, ((name, self.task.without_strata(self._named(row))) for name, row in self._each())
        )

    @property
    def total(self) -> Statistics:
        return self._named(self.rows.sum(0))

    @property
    def fewest_in_a_stratum(self) -> float:
        coverage = Coverage()
        for patient, row in self._each():
            coverage.add(patient, strata_of(self._named(row)))
        return coverage.fewest_patients

    @property
    def metrics(self) -> Metrics:
        return self.task.metrics(self.total, CENTRE)

    def influence(self, pooled: Statistics | None = None) -> Influence:
        """On the figures of these patients, or on those of a larger pool that holds them."""
        whole = np.concatenate([(pooled or self.total)[name] for name in self.task.score_sizes])
        full = self._metrics(whole)
        found: Influence = {name: {} for name in self.task.interval_metrics if full.get(name) is not None}
        for patient, row in self._each():
            without, alone = self._metrics(np.maximum(whole - row, 0)), None
            for name, values in found.items():
                change = math.nan if (value := without.get(name)) is None else (full[name] or 0) - value
                # A patient without a positive has no bearing on sensitivity, and must not count towards its five.
                if change or (alone := alone or self._metrics(row)).get(name) is not None:
                    values[patient] = change
        return found

    def _each(self) -> Iterator[tuple[str, np.ndarray]]:
        for patient, (start, stop) in zip(self.patients, pairwise(self.rows.indptr), strict=True):
            row = np.zeros(self.rows.shape[1])
            row[self.rows.indices[start:stop]] = self.rows.data[start:stop]
            yield patient, row

    def _metrics(self, row: np.ndarray) -> Metrics:
        return self.task.metrics(self._named(row), CENTRE)

    def _named(self, row: np.ndarray) -> Statistics:
        sizes = self.task.score_sizes
        return dict(zip(sizes, np.split(row, np.cumsum(list(sizes.values()))[:-1]), strict=True))


def combined(terms: Sequence[tuple[float, Influence]]) -> Influence:
    """The influence on a weighted sum of figures, such as a difference. Each patient's terms stay paired."""
    total: Influence = {name: {} for name in terms[0][1] if all(name in own for _, own in terms)}
    for name, values in total.items():
        for weight, own in terms:
            for patient, value in own[name].items():
                values[patient] = values.get(patient, 0) + weight * value
    return total


def difference(ours: Influence, theirs: Influence) -> Influence:
    return combined([(1, ours), (-1, theirs)])

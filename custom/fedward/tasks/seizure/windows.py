"""Labelled windows, and their feature rows in the cache."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedward.tasks.cache import Excerpt
from fedward.tasks.data import Record

_SECONDS_OF_A_QUIET_EPISODE = 1800


@dataclass(frozen=True, kw_only=True, eq=False)
class Windows(Record):
    """Consecutive windows of one patient. A table's row is a window with one channel."""

    labels: np.ndarray
    """For each window; −1 leaves it out."""
    channels: np.ndarray
    first_row: int = 0
    clock: str | None = None
    begins: np.ndarray | None = None
    """When each window begins on `clock`. Tables and clips have no time."""
    coming: np.ndarray | None = None
    """The onset that each window comes before."""

    @property
    def kept(self) -> np.ndarray:
        return (self.labels >= 0) & (self.channels > 0)

    @property
    def classes(self) -> np.ndarray:
        return self.labels[self.kept]

    @property
    def episodes(self) -> list[Hashable]:
        """Without times, each run of one label."""
        if self.begins is None or self.coming is None:
            runs = np.cumsum(np.diff(self.classes, prepend=0) != 0)
            return [(self.entry.path, self.first_row, run) for run in runs.tolist()]
        moments = np.where(self.labels == 1, self.coming, self.begins // _SECONDS_OF_A_QUIET_EPISODE)
        return [(self.patient, self.clock, moment) for moment in moments[self.kept].tolist()]

    def _divided(self, masks: dict[int, np.ndarray]) -> dict[int, Self]:
        features, channels, labels = self.rows()[0], self.channels[self.kept], self.classes
        return {
            part: replace(
                self,
                entry=Excerpt(self.entry.path, {}, {"features": features[np.repeat(mask, channels)]}),
                samples=int(mask.sum()),
                labels=labels[mask],
                channels=channels[mask],
                first_row=0,
                begins=None if self.begins is None else self.begins[self.kept][mask],
                coming=None if self.coming is None else self.coming[self.kept][mask],
            )
            for part, mask in masks.items()
        }

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The features and label of each row of the kept windows."""
        features = self.entry.read("features", slice(self.first_row, self.first_row + int(self.channels.sum())))
        labels = np.repeat(self.labels, self.channels)
        return (features, labels) if labels.min() >= 0 else (features[labels >= 0], labels[labels >= 0])


def describe_patients(records: Sequence[Windows]) -> tuple[dict[str, int], dict[str, Counter[int]]]:
    """The windows of each class, in all by name, and for each patient by label."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for record in records:
        counts[record.patient or ""].update(
            dict(enumerate(np.bincount(record.labels[record.kept], minlength=2).tolist()))
        )
    total: Counter[int] = sum(counts.values(), Counter())
    return {"interictal": total[0], "preictal": total[1]}, dict(counts)

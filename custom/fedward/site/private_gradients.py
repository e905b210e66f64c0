"""One private step's sum of clipped gradients, to which each unit adds what it would add alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedward.core.job import Job
from fedward.privacy.gradients import ClippedSum
from fedward.privacy.mechanisms import UnitGenerators
from fedward.site.hardware import training_dtype
from fedward.site.precision import MixedPrecision
from fedward.tasks import TASKS
from fedward.tasks.base import Batch, Feed, Task, device_of
from fedward.tasks.provenance import is_built_in
from fedward.tasks.random_state import preserved_random_state, seed_random_state


class Group(NamedTuple):
    """Units of like size that fit into one pass, or else a single unit."""

    units: np.ndarray
    rows: np.ndarray
    """For each unit, the indices of its rows, padded with repeats to one length."""
    counts: np.ndarray
    """For each unit, how many of those are real."""
    slots: int
    """How many units the pass holds, once it is padded."""

    def each_unit(self) -> Iterator[tuple[int, np.ndarray]]:
        for unit, rows, count in zip(self.units.tolist(), self.rows, self.counts, strict=True):
            yield unit, rows[:count]


class PrivateGradients:
    """Sums the units' clipped gradients, so that adding or removing one unit moves the sum by the clip at most.

    A feed that may draw at random is asked for one unit at a time, with that unit's generator. Only a built-in network
    sees several units in one batch: no probe could show that another keeps its rows apart under all weights.

    Every pass is padded to a size that does not depend on who was sampled. Rounding depends on a batch's size, and
    weights chosen for it can turn a last bit into a whole gradient, for all units at once.
    """

    def __init__(self, task: Task, model: nn.Module, feed: Feed, job: Job, clip: float) -> None:
        self.task, self.model, self.feed, self.clip = task, model, feed, clip
        self.device = device_of(model)
        # fp16 would need its loss scaled by a factor that depends on the data.
        is_mixed = training_dtype(job.precision, self.device) == torch.bfloat16
        self.precision = MixedPrecision(model, self.device, torch.bfloat16 if is_mixed else torch.float32)
        self.is_built_in = is_built_in(job)
        # A plugin task may put another `take` into one of our feeds, and so inherit a promise that it does not keep.
        self.takes_many_units = feed.is_deterministic and job.task in TASKS

    def clipped_sum(self, groups: Iterable[Group], generators: UnitGenerators) -> ClippedSum:
        total = ClippedSum(self.model, self.clip)
        if self.is_built_in:
            self._add_together(total, groups, generators)
        else:
            with preserved_random_state():
                for group in groups:
                    self._add_apart(total, group, generators)
        return total

    def _add_together(self, total: ClippedSum, groups: Iterable[Group], generators: UnitGenerators) -> None:
        waiting: dict[tuple[torch.Size, int], list[Batch]] = defaultdict(list)
        for group in groups:
            length = group.rows.shape[1]
            if length > self.feed.rows_per_pass or not total.takes_batches(length):
                for unit, rows in group.each_unit():
                    self._add_unit(total, rows, generators.of(unit))
            elif self.takes_many_units:
                counts = np.pad(group.counts, (0, group.slots - len(group.counts)))
                self._add_batch(total, self._take_all(group, generators), np.arange(length) < counts[:, None])
            else:
                for unit, rows in group.each_unit():
                    batch = self.feed.take(rows, generators.of(unit))
                    waiting[key := (batch.inputs.shape, group.slots)].append(batch)
                    if len(waiting[key]) == group.slots:
                        self._add_taken(total, waiting.pop(key), group.slots)
        for (_, slots), batches in waiting.items():
            self._add_taken(total, batches, slots)

    def _add_taken(self, total: ClippedSum, batches: list[Batch], slots: int) -> None:
        """Add units whose batches have one shape."""
        is_real = np.repeat(np.arange(slots)[:, None] < len(batches), len(batches[0].inputs), axis=1)
        self._add_batch(total, _joined(batches + batches[:1] * (slots - len(batches))), is_real)

    def _add_apart(self, total: ClippedSum, group: Group, generators: UnitGenerators) -> None:
        done = 0
        if self.takes_many_units and group.rows.shape[1] == 1:
            inputs, targets, _ = self._take_all(group, generators)
            done = total.add_mapped(self._loss_of_tensors, inputs[:, None], targets[:, None], len(group.units))
        for unit, rows in islice(group.each_unit(), done, None):
            rng = generators.of(unit)
            seed_random_state(rng)  # torchvision's transforms, for one, draw from torch's generator
            self._add_unit(total, rows, rng)

    def _take_all(self, group: Group, generators: UnitGenerators) -> Batch:
        """The padded pass from a deterministic feed, which ignores the generator that it is given."""
        rows = np.pad(group.rows, ((0, group.slots - len(group.rows)), (0, 0)), mode="edge")
        return self.feed.take(rows.ravel(), generators.of(group.units[0]))

    def _add_unit(self, total: ClippedSum, rows: np.ndarray, rng: np.random.Generator) -> None:
        def loss(part: np.ndarray) -> torch.Tensor:
            return self._loss(self.feed.take(part, rng), len(part) / len(rows))

        passes = -(-len(rows) // self.feed.rows_per_pass)
        total.add_unit(partial(loss, part) for part in np.array_split(rows, passes))

    def _add_batch(self, total: ClippedSum, batch: Batch, is_real: np.ndarray) -> None:
        total.add_batch(partial(self._loss, batch, is_real.size), torch.from_numpy(is_real).to(self.device))

    def _loss_of_tensors(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self._loss(Batch(inputs, targets), 1)

    def _loss(self, batch: Batch, weight: float) -> torch.Tensor:
        with self.precision.autocast():
            return self.task.loss(self.model, batch) * weight


def _joined(batches: list[Batch]) -> Batch:
    return Batch(torch.cat([batch.inputs for batch in batches]), torch.cat([batch.targets for batch in batches]))

"""One round of differentially private local training."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from fedward.core.job import Job
from fedward.core.progress import tracked
from fedward.privacy import mechanisms
from fedward.privacy.gradients import ClippedSum
from fedward.privacy.plan import Plan
from fedward.site.hardware import training_dtype
from fedward.site.precision import MixedPrecision
from fedward.site.training import Stepper
from fedward.site.units import owners
from fedward.tasks.base import Feed, Task, device_of
from fedward.tasks.data import Record


class UnitRows:
    """Each unit's training rows."""

    def __init__(self, records: Sequence[Record], feed: Feed | None, plan: Plan) -> None:
        of_rows = owners(records, plan.unit)
        if feed and feed.rows_per_sample is not None:
            of_rows = np.repeat(of_rows, feed.rows_per_sample)
        self.order, self.sizes = np.argsort(of_rows, kind="stable"), np.bincount(of_rows)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.most = plan.rows_per_patient if plan.unit == "patient" else None

    def groups(
        self, units: np.ndarray, rows_per_pass: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Units of like size together: their rows, padded with repeats to one length, and how many of each are real."""
        units = units[np.argsort(-self.sizes[units], kind="stable")]
        sizes = np.minimum(self.sizes[units], self.most or self.sizes.max(initial=0))
        start = 0
        while start < len(units):
            longest = int(sizes[start])
            stop = min(start + max(1, rows_per_pass // longest), start + int((sizes[start:] > 0.7 * longest).sum()))
            own, real = units[start:stop], sizes[start:stop]
            offsets = np.minimum(np.arange(longest), real[:, None] - 1)
            for index in np.flatnonzero(self.sizes[own] > real):
                offsets[index] = np.sort(rng.choice(self.sizes[own[index]], longest, replace=False, shuffle=False))
            yield self.order[self.starts[own, None] + offsets], real
            start = stop


def clipped_gradient_sum(
    task: Task,
    model: nn.Module,
    feed: Feed,
    groups: Iterator[tuple[np.ndarray, np.ndarray]],
    job: Job,
    clip: float,
    rng: np.random.Generator,
) -> ClippedSum:
    device, total = device_of(model), ClippedSum(model, clip)
    # fp16 would need its loss scaled by a factor that depends on the data.
    mixed = training_dtype(job.precision, device) == torch.bfloat16
    precision = MixedPrecision(model, device, torch.bfloat16 if mixed else torch.float32)

    def loss(rows: np.ndarray, weight: float) -> torch.Tensor:
        batch = feed.take(rows, rng)
        with precision.autocast():
            return task.loss(model, batch) * weight

    for rows, real in groups:
        if rows.size <= feed.rows_per_pass and total.takes_batches(rows.shape[1]):
            is_real = torch.from_numpy(np.arange(rows.shape[1]) < real[:, None]).to(device)
            total.add_batch(partial(loss, rows.ravel(), rows.size), is_real)
            continue
        for own, count in zip(rows, real, strict=True):
            parts = np.array_split(own[:count], -(-count // feed.rows_per_pass))
            total.add_unit(partial(loss, part, len(part) / count) for part in parts)
    return total


def train_private_round(
    task: Task,
    model: nn.Module,
    feed: Feed | None,
    unit_rows: UnitRows,
    job: Job,
    plan: Plan,
    number: int,
    public_units: float,
    check: Callable[[], None],
    label: str,
) -> None:
    """DP-SGD over records or patients. A step is taken even if it samples nobody, or the site has no training data.

    The divisor comes from `public_units`, never from the true count.
    """
    rng, (_, _, noise, rate, steps) = mechanisms.secret_generator(), plan.training
    stepper = Stepper(model, job)
    # BatchNorm would tie rows together and keep their statistics, and dropout would draw from a guessable seed.
    model.eval()
    for index in tracked(range(steps), steps, label):
        check()
        sums: dict[torch.Tensor, torch.Tensor] = {}
        if feed:
            units = mechanisms.poisson_sample(len(unit_rows.sizes), rate, rng)
            groups = unit_rows.groups(units, feed.rows_per_pass, rng)
            sums = clipped_gradient_sum(task, model, feed, groups, job, plan.clip, rng).sums
        for parameter in stepper.parameters:
            spread = torch.from_numpy(mechanisms.gaussian(tuple(parameter.shape), noise and noise * plan.clip, rng))
            parameter.grad = (
                torch.empty_like(parameter).copy_(spread).add_(sums.get(parameter, 0)).div_(rate * public_units)
            )
        stepper.step((number - 1 + index / steps) / job.rounds)

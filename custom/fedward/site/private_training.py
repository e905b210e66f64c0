"""One round of differentially private local training."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import nn

from fedward.core.job import Job
from fedward.core.progress import tracked
from fedward.privacy import mechanisms
from fedward.privacy.divisor import divisor_for
from fedward.privacy.mechanisms import UnitGenerators
from fedward.privacy.plan import Plan
from fedward.site.private_gradients import Group, PrivateGradients
from fedward.site.training import Stepper
from fedward.site.units import owners
from fedward.tasks.base import Feed, Task
from fedward.tasks.data import Record

# A pass's rows are a multiple of this, so that vector instructions leave no remainder to round another way.
_ROW_MULTIPLE = 64
_UNITS_IN_A_PASS_IF_UNKNOWN = 1024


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
        self, units: np.ndarray, rows_per_pass: int, generators: UnitGenerators, expected: float | None = None
    ) -> Iterator[Group]:
        """Put units of like size together. One with too many rows draws those that it gives.

        The shape of a unit's pass follows from its own size and from `expected`, the public size of a sample.
        """
        counts = np.minimum(self.sizes[units], self.most) if self.most else self.sizes[units]
        lengths = 2 ** np.ceil(np.log2(counts)).astype(int)
        lengths = np.minimum(lengths, self.most) if self.most else lengths
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            slots = _slots(length, rows_per_pass, expected)
            for start in range(0, len(alike), slots):
                chosen = alike[start : start + slots]
                members, real = units[chosen], counts[chosen]
                offsets = np.minimum(np.arange(length), real[:, None] - 1)
                for index in np.flatnonzero(self.sizes[members] > real):
                    rng, size = generators.of(members[index]), self.sizes[members[index]]
                    offsets[index] = np.sort(rng.choice(size, length, replace=False, shuffle=False))
                yield Group(members, self.order[self.starts[members, None] + offsets], real, slots)


def _slots(length: int, rows_per_pass: int, expected: float | None) -> int:
    """How many units of this length a pass holds: enough for most samples, if that fits."""
    wanted = _UNITS_IN_A_PASS_IF_UNKNOWN if expected is None else expected + 2 * math.sqrt(expected)
    step = _ROW_MULTIPLE // math.gcd(_ROW_MULTIPLE, length)
    fitting = max(1, rows_per_pass // length)
    return min(step * math.ceil(wanted / step), fitting - fitting % step or fitting)


def train_private_round(
    task: Task,
    model: nn.Module,
    feed: Feed | None,
    unit_rows: UnitRows,
    job: Job,
    plan: Plan,
    number: int,
    public_units: float | None,
    check: Callable[[], None],
    label: str,
) -> None:
    """DP-SGD over records or patients. A step is taken even if it samples nobody, or the site has no training data.

    `public_units` is the summary's noised count of the units, or None where that was withheld.
    """
    rate, steps = plan.training.sample_rate, plan.training.steps
    public_sample = public_units and rate * public_units
    rng = mechanisms.secret_generator()
    row_generators, feed_generators = UnitGenerators(), UnitGenerators()
    divisor = divisor_for(job, plan.training, public_units)
    deviation = divisor.gradient_noise and divisor.gradient_noise * plan.clip  # without noise the clip may be infinite
    stepper = Stepper(model, job)
    gradients = PrivateGradients(task, model, feed, job, plan.clip) if feed else None
    # BatchNorm would tie rows together and keep their statistics, and dropout would draw from a guessable seed.
    model.eval()
    for index in tracked(range(steps), steps, label):
        check()
        sums: dict[torch.Tensor, torch.Tensor] = {}
        units = mechanisms.poisson_sample(len(unit_rows.sizes), rate, rng)
        if gradients:
            groups = unit_rows.groups(units, gradients.feed.rows_per_pass, row_generators, public_sample)
            sums = gradients.clipped_sum(groups, feed_generators).sums
        row_generators.next_step()
        feed_generators.next_step()
        expected_units = divisor.for_step(len(units), rng)
        for parameter in stepper.parameters:
            noise = torch.from_numpy(mechanisms.gaussian(tuple(parameter.shape), deviation, rng))
            parameter.grad = torch.empty_like(parameter).copy_(noise).add_(sums.get(parameter, 0)).div_(expected_units)
        stepper.step((number - 1 + index / steps) / job.rounds)

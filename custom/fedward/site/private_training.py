"""One round of differentially private local training."""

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

# A unit joins a group only if it has more than this share of the longest one's rows, which limits the padding.
_LIKE_SIZE = 0.7


class UnitRows:
    """Each unit's training rows."""

    def __init__(self, records: Sequence[Record], feed: Feed | None, plan: Plan) -> None:
        of_rows = owners(records, plan.unit)
        if feed and feed.rows_per_sample is not None:
            of_rows = np.repeat(of_rows, feed.rows_per_sample)
        self.order, self.sizes = np.argsort(of_rows, kind="stable"), np.bincount(of_rows)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.most = plan.rows_per_patient if plan.unit == "patient" else None

    def groups(self, units: np.ndarray, rows_per_pass: int, generators: UnitGenerators) -> Iterator[Group]:
        """Put units of like size together. One with too many rows draws those that it gives."""
        units = units[np.argsort(-self.sizes[units], kind="stable")]
        sizes = np.minimum(self.sizes[units], self.most or self.sizes.max(initial=0))
        start = 0
        while start < len(units):
            longest = int(sizes[start])
            fitting = max(1, rows_per_pass // longest)
            alike = int((sizes[start:] > _LIKE_SIZE * longest).sum())
            stop = start + min(fitting, alike)
            members, counts = units[start:stop], sizes[start:stop]
            offsets = np.minimum(np.arange(longest), counts[:, None] - 1)
            for index in np.flatnonzero(self.sizes[members] > counts):
                rng = generators.of(members[index])
                offsets[index] = np.sort(rng.choice(self.sizes[members[index]], longest, replace=False, shuffle=False))
            yield Group(members, self.order[self.starts[members, None] + offsets], counts)
            start = stop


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
            groups = unit_rows.groups(units, gradients.feed.rows_per_pass, row_generators)
            sums = gradients.clipped_sum(groups, feed_generators).sums
        row_generators.next_step()
        feed_generators.next_step()
        expected_units = divisor.for_step(len(units), rng)
        for parameter in stepper.parameters:
            noise = torch.from_numpy(mechanisms.gaussian(tuple(parameter.shape), deviation, rng))
            parameter.grad = torch.empty_like(parameter).copy_(noise).add_(sums.get(parameter, 0)).div_(expected_units)
        stepper.step((number - 1 + index / steps) / job.rounds)

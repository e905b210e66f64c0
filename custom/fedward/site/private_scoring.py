"""Scoring under privacy, where no record's score may depend on another record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

from fedward.core.job import Job
from fedward.core.messages import Statistics
from fedward.core.progress import tracked
from fedward.site.scoring import score_each
from fedward.tasks import TASKS, get_task
from fedward.tasks.data import Record
from fedward.tasks.probing import needs_independent_rows
from fedward.tasks.provenance import is_built_in


def score_units_apart(
    records: Sequence[Record], job: Job, model: nn.Module, label: str, check: Callable[[], None]
) -> Iterator[Statistics]:
    """Each record's scores. Only a built-in network sees several units in one batch, as in private training."""
    if is_built_in(job) or not needs_independent_rows(job):
        yield from score_each(records, job, model, None, label, check)
        return
    task = get_task(job.task)
    # Another package's task may call its model in any way, so there only whole records can be kept apart.
    splits_rows = job.task in TASKS and job.privacy is not None and job.privacy.unit == "record"
    model.eval()
    for record in tracked(records, len(records), label):
        check()
        with torch.no_grad(), _one_row_at_a_time(model) if splits_rows else nullcontext():
            scores = next(iter(task.score([record], job, model, None)))
        yield scores


@contextmanager
def _one_row_at_a_time(model: nn.Module) -> Iterator[None]:
    forward = model.forward

    def row_by_row(rows: torch.Tensor) -> torch.Tensor:
        if len(rows) == 1:
            return forward(rows)
        try:
            return torch.vmap(forward)(rows[:, None]).flatten(0, 1)
        except RuntimeError:  # vmap cannot follow every network, such as one that branches on a value
            return torch.cat([forward(row) for row in rows.split(1)])

    model.forward = row_by_row
    try:
        yield
    finally:
        del model.forward

"""Scoring under privacy, where no record's score may depend on another record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import nn
from torch.nn import functional

from fedward.core.job import Job
from fedward.core.messages import Statistics
from fedward.core.progress import tracked
from fedward.site.scoring import score_each
from fedward.tasks import TASKS, get_task
from fedward.tasks.data import Record
from fedward.tasks.probing import needs_independent_rows
from fedward.tasks.provenance import is_built_in

_TABLE_ROWS_IN_A_PASS = 256


def score_units_apart(
    records: Sequence[Record], job: Job, model: nn.Module, label: str, check: Callable[[], None]
) -> Iterator[Statistics]:
    """Each record's scores, from batches whose size does not depend on who else is there, as in private training."""
    if not needs_independent_rows(job):
        yield from score_each(records, job, model, None, label, check)
        return
    task = get_task(job.task)
    # Another package's task may call its model in any way, so there only whole records can be kept apart.
    splits_rows = job.task in TASKS and job.privacy is not None and job.privacy.unit == "record"
    model.eval()
    for record in tracked(records, len(records), label):
        check()
        with torch.no_grad(), _rows_apart(model, is_built_in(job)) if splits_rows else nullcontext():
            scores = next(iter(task.score([record], job, model, None)))
        yield scores


@contextmanager
def _rows_apart(model: nn.Module, is_trusted: bool) -> Iterator[None]:
    """Have the model take images one at a time, and a table's rows in padded passes, through `vmap` unless trusted."""
    forward = model.forward

    def one_by_one(rows: torch.Tensor) -> torch.Tensor:
        return forward(rows) if len(rows) == 1 else torch.cat([forward(row) for row in rows.split(1)])

    def one_pass(rows: torch.Tensor) -> torch.Tensor:
        padded = functional.pad(rows, (0, 0, 0, _TABLE_ROWS_IN_A_PASS - len(rows)))
        if is_trusted:
            return forward(padded)[: len(rows)]
        try:
            return torch.vmap(forward)(padded[:, None]).flatten(0, 1)[: len(rows)]
        except RuntimeError:  # vmap cannot follow every network, such as one that branches on a value
            return one_by_one(rows)

    def apart(rows: torch.Tensor) -> torch.Tensor:
        if rows.dim() > 2:
            return one_by_one(rows)
        return torch.cat([one_pass(part) for part in rows.split(_TABLE_ROWS_IN_A_PASS)])

    model.forward = apart
    try:
        yield
    finally:
        del model.forward

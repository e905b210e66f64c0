"""Scoring a model on records, and a model file on a data set."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import Statistics, pool
from fedward.core.model_file import ModelCard, read_model
from fedward.core.progress import tracked
from fedward.site.datasets import open_usable_dataset
from fedward.site.hardware import choose_device, place
from fedward.site.settings import read_source
from fedward.tasks import get_task, parse_job
from fedward.tasks.data import Record, Source
from fedward.tasks.weights import set_weights


@torch.no_grad()
def score_each(
    records: Sequence[Record],
    job: Job,
    model: nn.Module,
    threshold: float | None,
    label: str,
    check: Callable[[], None] = lambda: None,
) -> Iterator[Statistics]:
    """Always in fp32, so that a figure does not depend on the hardware that measured it."""
    for scores in tracked(get_task(job.task).score(records, job, model.eval(), threshold), len(records), label):
        check()
        yield scores


def score_records(records: Sequence[Record], job: Job, model: nn.Module, threshold: float | None) -> Statistics:
    return pool(chain([get_task(job.task).blank_scores()], score_each(records, job, model, threshold, "Scoring")))


def load_model(path: Path) -> tuple[nn.Module, Job, ModelCard]:
    weights, card = read_model(path)
    job = parse_job(card.job, path)
    model = place(get_task(job.task).build_model(job), choose_device())
    try:
        set_weights(model, weights)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not fit its own {job.model} model. Copy it again.") from error
    return model.eval(), job, card


def load_samples(job: Job, data: Path) -> tuple[Source, list[Record]]:
    source = read_source(job.task, data)
    return source, open_usable_dataset(job, source, data.name).records


def evaluate(model_path: Path, data: Path) -> dict[str, Any]:
    """The task's metrics over all of `data`, at the model's own threshold."""
    model, job, card = load_model(model_path)
    source, records = load_samples(job, data)
    scores = score_records(records, job, model, card.threshold)
    return {
        "task": job.task,
        **get_task(job.task).metrics(scores, card.threshold),
        "threshold": card.threshold,
        "synthetic_data": source.synthetic,
        "trained_on_synthetic_data": card.synthetic_data,
    }

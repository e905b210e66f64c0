"""Scoring a model on records, and a model file on a data set."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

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
from fedward.tasks.weights import misfit, set_weights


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
    if card.lacks_local_layers:
        raise UserError(
            f"{path} lacks its normalisation layers, which stayed at the sites. Use a site's own model: it is in the "
            "kit's fedward/models, or in a simulation's sites/. Elsewhere, `fedward finetune` makes one."
        )
    model = place(get_task(job.task).build_model(job), choose_device())
    if fault := misfit(weights, model):
        raise UserError(f"The weights in {path} do not fit its own {job.model} model: {fault}. Copy it again.")
    set_weights(model, weights)
    return model.eval(), job, card


def load_samples(job: Job, data: Path) -> tuple[Source, list[Record]]:
    source = read_source(job.task, data)
    return source, open_usable_dataset(job, source, data.name).records

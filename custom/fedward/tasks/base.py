"""The one interface that a task implements: readers, a model, a loss and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from fedward.core import plugins
from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import Metrics, Statistics, Summary
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset, Record, Source

JobType = TypeVar("JobType", bound=Job)
SourceType = TypeVar("SourceType", bound=Source)
RecordType = TypeVar("RecordType", bound=Record)
ModelType = TypeVar("ModelType", bound=nn.Module)

CENTRE = 0.5
"""The threshold where none was chosen, and that of centred scores."""


class Batch(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor
    share: float = 1.0
    """Its part of the step's gradient, where a step is too large for one pass."""


Step = Iterable[Batch]


class Feed(NamedTuple):
    steps: int
    epoch: Callable[[np.random.Generator], Iterator[Step]]
    take: Callable[[np.ndarray, np.random.Generator], Batch]
    """The rows at these indices, for private training. Rows come in the order of the records' samples.

    A call is for one unit, with a generator that is that unit's alone. It must use no other rows, and keep no state.
    """
    rows_per_pass: int = 32
    rows_per_sample: np.ndarray | None = None
    """Where a sample is more than one row."""
    is_deterministic: bool = False
    """Each row of `take` follows from its index alone, so a built-in task's call may serve many units."""


Validator = Callable[[Any], Statistics]
"""From a model to its pooled scores on fixed records."""


class Portable(NamedTuple):
    """A model with its normalisation inside, from raw values to probabilities."""

    network: nn.Module
    example: torch.Tensor
    takes: str
    gives: str
    free_axes: tuple[str | None, ...] = ("batch",)
    """The names of the input's first axes, where they may have any length."""


class Probe(NamedTuple):
    """How to try a network on made-up input."""

    network: Callable[[torch.Tensor], Any]
    example: torch.Tensor
    """At least one row, with values in the range and a layout of the kind that the network will get."""
    gives: str
    fits: Callable[[torch.Size, int], bool]
    """Whether an output of this shape is right for so many rows."""
    trains: bool = True
    """Whether the network gets such input in training too."""


class Task(ABC, Generic[JobType, SourceType, RecordType, ModelType]):
    job_type: type[JobType]
    source_type: type[SourceType]
    headline: ClassVar[str]
    """The metric that picks the best round. Higher is better."""
    labels: ClassVar[Mapping[str, str]]
    """Each metric's name for people, in the order in which to show them."""
    score_sizes: ClassVar[Mapping[str, int]]
    """The length of each vector that `score` returns. One of them, `samples`, counts each stratum."""
    score_width: ClassVar[int]
    """The length of a row of `score_rows`."""
    class_names: ClassVar[tuple[str, ...]] = ()
    """The strata that `samples` counts."""

    @property
    def interval_metrics(self) -> tuple[str, ...]:
        """Those that get a 95% interval. Each lies between 0 and 1."""
        return (self.headline,)

    @abstractmethod
    def read(self, source: SourceType, job: JobType, cache: Cache) -> Dataset:
        """Find and check a site's data, and decode what the cache lacks."""

    @abstractmethod
    def synthesize(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        """Write a small, learnable data set in a real layout. `site` counts from 0."""

    @abstractmethod
    def build_model(self, job: JobType, backbone_weights: Path | None = None) -> ModelType:
        """Never downloads. A pretrained part is the model's attribute `backbone`."""

    @abstractmethod
    def feed(self, records: Sequence[RecordType], job: JobType, model: ModelType) -> Feed:
        """Training steps on the model's device. A site keeps its feed from round to round."""

    @abstractmethod
    def loss(self, model: ModelType, batch: Batch) -> torch.Tensor:
        """The mean of the rows' losses, none of which depends on another row."""

    @abstractmethod
    def score(
        self, records: Sequence[RecordType], job: JobType, model: ModelType, threshold: float | None
    ) -> Iterator[Statistics]:
        """Sums over each record's samples in turn, then any across records. Only a final score has a threshold."""

    @abstractmethod
    def metrics(self, scores: Statistics, threshold: float) -> Metrics:
        """None stands for a metric that is not defined on this data."""

    @abstractmethod
    def score_rows(self, scores: Statistics) -> np.ndarray:
        """For privacy: one record's scores as a short row for each sample. A row is clipped to norm 1."""

    @abstractmethod
    def scores_from_rows(self, total: np.ndarray) -> Statistics:
        """For privacy: what a noised sum of such rows tells of the scores."""

    @abstractmethod
    def preprocessing(self, job: JobType, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """How inputs are prepared, for the model file."""

    def predict(self, source: SourceType, job: JobType, model: ModelType, threshold: float, out: Path) -> None:
        """Write pictures and tables of the model's outputs on unlabelled data."""
        raise UserError(f"The {job.task} task does not implement `predict`.")

    def synthesize_signatures(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        """As `synthesize`, but what marks a class is mostly each patient's own, so a leaking split flatters."""
        raise UserError("Only the seizure task has synthetic data with a signature for each patient.")

    def portable(self, job: JobType, model: ModelType) -> Portable:
        raise UserError(f"The {job.task} task does not implement `portable`, so its models cannot be exported.")

    def probes(self, job: JobType, model: ModelType) -> list[Probe]:
        """One for each shape of input that the model will get. By default it is `portable`'s, if the task has that."""
        try:
            portable = self.portable(job, model)
        except UserError:
            return []
        if portable.free_axes[:1] != ("batch",):
            return []
        gives = f"{portable.gives}, with the rows on the first axis"
        return [
            Probe(portable.network.eval(), portable.example, gives, lambda shape, rows: shape[:1] == (rows,), False)
        ]

    def is_settled(self, job: JobType) -> bool:
        """Whether the network's shape is known before `agree` has seen the sites."""
        return type(self).agree is Task.agree

    def validator(self, records: Sequence[RecordType], job: JobType, model: ModelType) -> Validator | None:
        """A faster way to the sum of `score`, which a site keeps from round to round."""
        return None

    def centred(self, scores: Statistics, threshold: float) -> Statistics:
        """Scores that give at CENTRE what these give at `threshold`."""
        return scores

    def roc(self, scores: Statistics) -> np.ndarray | None:
        """A row of specificities, and one of sensitivities."""
        return None

    def named_classes(self, counts: np.ndarray) -> dict[str, int]:
        return {name: round(count) for name, count in zip(self.class_names, counts, strict=False)}

    def backbone(self, job: JobType) -> str | None:
        """The timm name of the model's backbone."""
        return None

    def summarize(self, records: Sequence[RecordType], job: JobType) -> Statistics:
        """Sums over a site's training data that the server needs before the first round."""
        return {}

    def summary_width(self, columns: Sequence[str]) -> int:
        return 0

    def summary_rows(self, record: RecordType, job: JobType, columns: Sequence[str]) -> np.ndarray:
        """For privacy, in place of `summarize`: a row for each sample, clipped to norm 1. Their sum is `bounded`."""
        return np.zeros((record.samples, 0))

    def blank_scores(self) -> Statistics:
        return {name: np.zeros(size) for name, size in self.score_sizes.items()}

    def without_strata(self, scores: Statistics) -> Statistics:
        """What may still leave when one stratum, such as a class, covers too few patients."""
        return self.blank_scores()

    def agree(self, job: JobType, summaries: Mapping[str, Summary]) -> JobType:
        """At the server: settle what the job leaves to the sites' data, or refuse sites that do not fit together."""
        return job

    def calibrate(self, model: ModelType, job: JobType, summaries: Mapping[str, Summary]) -> None:
        """At the server: store federation-wide statistics in the initial model's buffers."""

    def choose_threshold(self, validation: Statistics) -> float:
        return CENTRE

    def merit(self, metrics: Metrics) -> float | None:
        return metrics[self.headline]


def plugged_network(job: Job) -> nn.Module | None:
    """The job's network, if another package provides it."""
    point = None if job.model in job.MODELS else plugins.models_of(job.task).get(job.model)
    if point is None:
        return None
    network = plugins.load(point)(job)
    if not isinstance(network, nn.Module):
        raise UserError(f"{point.value} must return a torch.nn.Module, not {type(network).__name__}. Correct it.")
    return network


def steps_per_epoch(samples: int, batch_size: int | None) -> int:
    return -(-samples // (batch_size or samples))


def shuffled_batches(samples: int, batch_size: int | None, rng: np.random.Generator) -> list[np.ndarray]:
    """Near-equal batches: a tiny last one would take a noisy step, and BatchNorm refuses a single sample."""
    return np.array_split(rng.permutation(samples), steps_per_epoch(samples, batch_size))


def shuffled_feed(
    samples: int, batch_size: int | None, take: Callable[[np.ndarray, np.random.Generator], Batch]
) -> Feed:
    def epoch(rng: np.random.Generator) -> Iterator[Step]:
        return ([take(indices, rng)] for indices in shuffled_batches(samples, batch_size, rng))

    return Feed(steps_per_epoch(samples, batch_size), epoch, take)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None

"""The short way to a new task: two classes, one sample in each file, and a manifest that lists the files."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import Metrics, Statistics, Summary
from fedward.core.spreadsheets import write_csv
from fedward.tasks import binary
from fedward.tasks.base import Batch, Feed, JobType, Portable, Probe, device_of, plugged_network, shuffled_feed
from fedward.tasks.binary_task import BinaryTask
from fedward.tasks.cache import Cache, Decoded, content_hash
from fedward.tasks.data import SYNTHETIC_MARKER, Dataset, Record, Source
from fedward.tasks.manifest import MANIFEST_NAMES, class_of, find_manifest, read_manifest, unlabelled_files

BATCH = 64
_NOT_SAMPLES = (SYNTHETIC_MARKER.lower(), *MANIFEST_NAMES)
LABELS = {
    "auroc": "AUROC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "samples": "Samples",
}


@dataclass(frozen=True)
class _File:
    path: Path

    @property
    def files(self) -> tuple[Path]:
        return (self.path,)


@dataclass(frozen=True, kw_only=True)
class Sample(Record):
    label: int

    @property
    def classes(self) -> np.ndarray:
        return np.array([self.label])


class Classifier(nn.Module):
    positive_weight: torch.Tensor

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.register_buffer("positive_weight", torch.ones(1))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.net(samples).flatten().float()


class ClassifierTask(BinaryTask[JobType, Source, Sample, Classifier]):
    """A subclass gives `job_type`, `class_names`, `suffixes`, `shape`, `decode`, `network` and `synthesize`."""

    suffixes: tuple[str, ...]
    """The endings of the files that `predict` takes from a folder."""
    source_type = Source
    headline = "auroc"
    labels = LABELS
    interval_metrics = ("auroc", "sensitivity", "specificity")
    threshold_goal = "balanced accuracy"
    score_sizes = binary.score_sizes()

    @abstractmethod
    def shape(self, job: JobType) -> tuple[int, ...]:
        """Of one sample."""

    @abstractmethod
    def decode(self, path: Path, job: JobType) -> np.ndarray:
        """One file's sample. It is cached until the file changes, or one of the task's own job keys."""

    @abstractmethod
    def network(self, job: JobType) -> nn.Module:
        """From a batch of samples to one logit for each. Put normalisation inside, so that it is exported too."""

    def read(self, source: Source, job: JobType, cache: Cache) -> Dataset:
        if (manifest := find_manifest(source.path)) is None:
            raise UserError(f"{source.path} has no manifest.csv with the columns path, patient and label.")
        rows, classes = read_manifest(manifest, "label", {}), {name: n for n, name in enumerate(self.class_names)}

        def decode(file: _File) -> Decoded:
            sample = self._checked(file.path, job)
            return Decoded({"sample": sample}, {"content": content_hash(sample)})

        labels = [class_of(manifest, row, classes) for row in rows]
        files = [_File(row["path"]) for row in rows]
        job_steers_decoding = bool(job.task_keys())
        entries = cache.prepare(files, decode, self.preprocessing(job, {}), optional=lambda file: job_steers_decoding)
        records, skipped = [], dict[str, list[str]]()
        for row, label, entry in zip(rows, labels, entries, strict=True):
            if fault := entry.facts.get("fault"):
                skipped.setdefault(fault, []).append(row["path"].name)
            else:
                records.append(Sample(entry, 1, row["patient"], (f"sample:{entry.facts['content']}",), label=label))
        counts = np.bincount([record.label for record in records], minlength=2)
        return Dataset(list(records), skipped, {"classes": self.named_classes(counts)})

    def _checked(self, path: Path, job: JobType) -> np.ndarray:
        try:
            sample = np.asarray(self.decode(path, job), np.float32)
        except (ValueError, OSError, EOFError) as error:
            raise UserError(f"Cannot read {path}: {error}") from error
        if sample.shape != self.shape(job) or not np.isfinite(sample).all():
            raise UserError(f"{path} must give finite values of the shape {self.shape(job)}, not {sample.shape}.")
        return sample

    def build_model(self, job: JobType, backbone_weights: Path | None = None) -> Classifier:
        return Classifier(self.network(job) if (net := plugged_network(job)) is None else net)

    def calibrate(self, model: Classifier, job: JobType, summaries: Mapping[str, Summary]) -> None:
        negatives, positives = self.class_counts(summaries, job)
        model.positive_weight.fill_(negatives / positives)

    def feed(self, records: Sequence[Sample], job: JobType, model: Classifier) -> Feed:
        def take(indices: np.ndarray, rng: np.random.Generator) -> Batch:
            samples = torch.from_numpy(np.stack([records[index].entry.read("sample") for index in indices]))
            labels = torch.tensor([float(records[index].label) for index in indices])
            return Batch(samples.to(device_of(model)), labels.to(device_of(model)))

        return shuffled_feed(len(records), job.batch_size, take)

    def loss(self, model: Classifier, batch: Batch) -> torch.Tensor:
        logits = model(batch.inputs)
        return functional.binary_cross_entropy_with_logits(logits, batch.targets, pos_weight=model.positive_weight)

    def score(
        self, records: Sequence[Sample], job: JobType, model: Classifier, threshold: float | None
    ) -> Iterator[Statistics]:
        for start in range(0, len(records), BATCH):
            batch = records[start : start + BATCH]
            scores = _probabilities([record.entry.read("sample") for record in batch], model)
            yield from map(binary.score_samples, scores[:, None], (record.classes for record in batch))

    def metrics(self, scores: Statistics, threshold: float) -> Metrics:
        return binary.binary_metrics(scores, threshold)

    def preprocessing(self, job: JobType, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {"shape": self.shape(job)} | job.model_dump(mode="json", exclude=set(Job.model_fields))

    def predict(self, source: Source, job: JobType, model: Classifier, threshold: float, out: Path) -> None:
        def is_sample(path: Path) -> bool:
            return path.suffix.lower() in self.suffixes and path.name.lower() not in _NOT_SAMPLES

        files = unlabelled_files(source.path, is_sample, lambda name: False)
        scores = {name: _probabilities([self._checked(path, job)], model).item() for path, name in files.items()}
        rows = ((str(name), score, int(score >= threshold)) for name, score in scores.items())
        write_csv(out / "predictions.csv", ("file", self.class_names[1], "over_threshold"), rows)

    def probes(self, job: JobType, model: Classifier) -> list[Probe]:
        def fits(shape: torch.Size, rows: int) -> bool:
            return shape.numel() == rows

        network = model.net if type(model) is Classifier else model
        return [Probe(network, torch.rand(2, *self.shape(job)), "one logit for each sample, N or N×1", fits)]

    def portable(self, job: JobType, model: Classifier) -> Portable:
        takes = f"samples, N×{'×'.join(map(str, self.shape(job)))}"
        gives = f"each sample's probability of {self.class_names[1]}, N"
        return Portable(nn.Sequential(model, nn.Sigmoid()), torch.randn(2, *self.shape(job)), takes, gives)


def _probabilities(samples: Sequence[np.ndarray], model: Classifier) -> np.ndarray:
    return model(torch.from_numpy(np.stack(samples)).to(device_of(model))).double().sigmoid().cpu().numpy()

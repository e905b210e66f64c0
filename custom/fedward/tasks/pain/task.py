"""The pain task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fedward.core.messages import Metrics, Statistics, Summary
from fedward.tasks import binary
from fedward.tasks.base import Batch, Feed, Portable, Probe, device_of
from fedward.tasks.binary_task import BinaryTask
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset, Source
from fedward.tasks.pain import models
from fedward.tasks.pain.data import Faces, read_faces
from fedward.tasks.pain.feed import face_feed
from fedward.tasks.pain.framing import FRAMED_EYES
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.models import PainNetwork
from fedward.tasks.pain.synthetic import write_pain_site

LABELS = {
    "f1": "F1",
    "macro_f1": "Macro F1",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "samples": "Frames",
    "clip_f1": "F1 by clip",
    "clip_auroc": "AUROC by clip",
    "clip_samples": "Clips",
}


class PainTask(BinaryTask[PainJob, Source, Faces, PainNetwork]):
    job_type = PainJob
    source_type = Source
    headline = "f1"
    labels = LABELS
    class_names = ("no-pain", "pain")
    interval_metrics = ("f1", "auroc", "recall", "specificity")
    threshold_goal = "f1"
    score_sizes = binary.score_sizes() | binary.score_sizes("clip_")

    def read(self, source: Source, job: PainJob, cache: Cache) -> Dataset:
        return read_faces(source, job, cache)

    def synthesize(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        write_pain_site(folder, site, patients, rng)

    def backbone(self, job: PainJob) -> str | None:
        return models.backbone_name(job)

    def build_model(self, job: PainJob, backbone_weights: Path | None = None) -> PainNetwork:
        return models.build_model(job, backbone_weights)

    def calibrate(self, model: PainNetwork, job: PainJob, summaries: Mapping[str, Summary]) -> None:
        counts = self.class_counts(summaries, job)
        if job.balance:
            model.class_weights.copy_(torch.from_numpy(counts.sum() / (2 * counts)))

    def feed(self, records: Sequence[Faces], job: PainJob, model: PainNetwork) -> Feed:
        return face_feed(records, job, device_of(model))

    def loss(self, model: PainNetwork, batch: Batch) -> torch.Tensor:
        # Not torch's weighted mean: it divides by the batch's own weights, which undoes them at a one-class site.
        logits = model(batch.inputs).float()
        return functional.cross_entropy(logits, batch.targets, model.class_weights, reduction="none").mean()

    def score(
        self, records: Sequence[Faces], job: PainJob, model: PainNetwork, threshold: float | None
    ) -> Iterator[Statistics]:
        for record in records:
            probabilities = models.pain_probabilities(record.pixels(), model)
            scores = binary.score_samples(probabilities, record.labels)
            if record.is_video:
                scores |= binary.score_samples(probabilities.mean(keepdims=True), record.labels[:1], "clip_")
            yield scores

    def predict(self, source: Source, job: PainJob, model: PainNetwork, threshold: float, out: Path) -> None:
        from fedward.tasks.pain.prediction import predict

        predict(source.path, job, model, threshold, out)

    def probes(self, job: PainJob, model: PainNetwork) -> list[Probe]:
        example = models.face_input(torch.randint(256, (1, job.side, job.side)))
        return [Probe(model, example, "logits, N×2", lambda shape, rows: shape == (rows, 2))]

    def portable(self, job: PainJob, model: PainNetwork) -> Portable:
        return Portable(
            models.FaceScorer(model, job.side),
            255 * torch.rand(2, 1, job.side, job.side),
            takes=f"grey faces, N×1×{job.side}×{job.side}, from 0 to 255, with the eyes where the model card says",
            gives="each face's probability of pain, N",
        )

    def metrics(self, scores: Statistics, threshold: float) -> Metrics:
        metrics = binary.binary_metrics(scores, threshold)
        if scores["clip_samples"].any():
            metrics |= binary.binary_metrics(scores, threshold, "clip_")
        return {name.replace("sensitivity", "recall"): value for name, value in metrics.items()}

    def preprocessing(self, job: PainJob, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {
            "input": "a grey face, masked to an oval",
            "resize": [job.side, job.side],
            "eyes": [[eye.real, eye.imag] for eye in FRAMED_EYES],
            "normalisation": "each face to mean 0 and deviation 1",
        }

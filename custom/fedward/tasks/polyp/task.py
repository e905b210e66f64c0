"""The polyp task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fedward.core.messages import Metrics, Statistics
from fedward.tasks.base import Batch, Feed, Portable, Probe, Task, device_of
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset, Record, Source
from fedward.tasks.images import IMAGENET_MEAN, IMAGENET_STD, imagenet_input
from fedward.tasks.polyp import metrics, models
from fedward.tasks.polyp.data import full_size_mask, read_polyps
from fedward.tasks.polyp.feed import polyp_feed, scaled_side
from fedward.tasks.polyp.inference import BATCH, Segmenter, predicted_logits, sized
from fedward.tasks.polyp.job import PolypJob
from fedward.tasks.polyp.loss import structure_loss
from fedward.tasks.polyp.synthetic import write_polyp_site


class PolypTask(Task[PolypJob, Source, Record, nn.Module]):
    job_type = PolypJob
    source_type = Source
    headline = "dice"
    labels = metrics.LABELS
    score_sizes = metrics.SCORE_SIZES
    score_width = len(metrics.SCORE_SIZES)
    class_names = metrics.SIZES
    interval_metrics = ("dice", "iou")

    def read(self, source: Source, job: PolypJob, cache: Cache) -> Dataset:
        return read_polyps(source.path, job.image_size, cache)

    def synthesize(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        write_polyp_site(folder, site, patients, rng)

    def backbone(self, job: PolypJob) -> str | None:
        return models.backbone_name(job)

    def build_model(self, job: PolypJob, backbone_weights: Path | None = None) -> nn.Module:
        return models.build_model(job, backbone_weights)

    def feed(self, records: Sequence[Record], job: PolypJob, model: nn.Module) -> Feed:
        return polyp_feed(records, job, device_of(model))

    def loss(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        return structure_loss(model(batch.inputs), batch.targets)

    def score(
        self, records: Sequence[Record], job: PolypJob, model: nn.Module, threshold: float | None
    ) -> Iterator[Statistics]:
        flips = job.flips and threshold is not None  # they would make each round's validation four times as long
        for start in range(0, len(records), BATCH):
            entries = [record.entry for record in records[start : start + BATCH]]
            pixels = [entry.read("pixels")[..., :3] for entry in entries]
            for entry, logits in zip(entries, predicted_logits(model, pixels, flips), strict=True):
                truth = full_size_mask(entry)
                yield metrics.score_image(sized(logits, truth.shape) > 0, truth)

    def predict(self, source: Source, job: PolypJob, model: nn.Module, threshold: float, out: Path) -> None:
        from fedward.tasks.polyp.prediction import predict

        predict(source.path, job, model, out)

    def probes(self, job: PolypJob, model: nn.Module) -> list[Probe]:
        def fits(shape: torch.Size, rows: int) -> bool:
            return len(shape) == 4 and shape[:2] == (rows, 1)

        def probe(side: int) -> Probe:
            example = imagenet_input(torch.randint(256, (1, side, side, 3)))
            return Probe(lambda images: model(images)[-1], example, "logits, N×1×H×W", fits, side in training_sides)

        training_sides = {scaled_side(job.image_size, scale) for scale in job.scales if job.rounds}
        return [probe(side) for side in sorted({job.image_size, *training_sides})]

    def portable(self, job: PolypJob, model: nn.Module) -> Portable:
        return Portable(
            Segmenter(model, job),
            255 * torch.rand(2, 3, job.image_size + 8, job.image_size + 24),
            takes="RGB images of any size, N×3×H×W, from 0 to 255",
            gives="each pixel's probability of polyp, N×1×H×W",
            free_axes=("batch", None, "height", "width"),
        )

    def metrics(self, scores: Statistics, threshold: float) -> Metrics:
        return metrics.summarize_scores(scores)

    def score_rows(self, scores: Statistics) -> np.ndarray:
        """Dice and IoU are centred on one half, which leaves more of the norm for them."""
        _, dice, iou = (scores[name].sum() for name in self.score_sizes)
        return np.array([[1, 2 * dice - 1, 2 * iou - 1]]) / np.sqrt(3)

    def scores_from_rows(self, total: np.ndarray) -> Statistics:
        images, dice, iou = total * np.sqrt(3)
        return metrics.unsized([images, (images + dice) / 2, (images + iou) / 2])

    def without_strata(self, scores: Statistics) -> Statistics:
        return metrics.unsized([scores[name].sum() for name in self.score_sizes])

    def preprocessing(self, job: PolypJob, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {
            "input": "RGB scaled to 0..1",
            "resize": [job.image_size, job.image_size],
            "normalisation": {"mean": IMAGENET_MEAN, "std": IMAGENET_STD},
        }

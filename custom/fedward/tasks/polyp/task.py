"""The polyp task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedward.core.messages import Metrics, Statistics
from fedward.tasks.base import Batch, Feed, Task, device_of
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset, Record, Source
from fedward.tasks.images import IMAGENET_MEAN, IMAGENET_STD, imagenet_input
from fedward.tasks.polyp import metrics, models
from fedward.tasks.polyp.data import full_size_mask, read_polyps
from fedward.tasks.polyp.feed import polyp_feed
from fedward.tasks.polyp.job import PolypJob
from fedward.tasks.polyp.loss import structure_loss
from fedward.tasks.polyp.synthetic import write_polyp_site

SCORING_BATCH = 8


class PolypTask(Task[PolypJob, Source, Record, nn.Module]):
    job_type = PolypJob
    source_type = Source
    headline = "dice"
    labels = metrics.LABELS
    score_sizes = metrics.SCORE_SIZES
    score_width = len(metrics.SCORE_SIZES)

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
        for start in range(0, len(records), SCORING_BATCH):
            entries = [record.entry for record in records[start : start + SCORING_BATCH]]
            pixels = torch.from_numpy(np.stack([entry.read("pixels")[..., :3] for entry in entries]))
            for entry, logits in zip(entries, model(imagenet_input(pixels.to(device_of(model))))[-1], strict=True):
                truth = full_size_mask(entry)
                predicted = functional.interpolate(logits[None], truth.shape, mode="bilinear")[0, 0] > 0
                yield metrics.score_image(predicted.cpu().numpy(), truth)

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

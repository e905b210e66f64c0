"""The seizure task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedward.core.errors import UserError, some_of
from fedward.core.messages import Metrics, Statistics, Summary, pool
from fedward.tasks import binary
from fedward.tasks.base import Batch, Feed, Portable, Probe, Validator, device_of, plugged_network, ratio
from fedward.tasks.binary_task import BinaryTask
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset
from fedward.tasks.seizure import private_moments
from fedward.tasks.seizure.alarms import EVENT_COUNTS, Scored, count_events
from fedward.tasks.seizure.columns import FEATURES, RATE, WINDOW_SECONDS
from fedward.tasks.seizure.data import read_eeg
from fedward.tasks.seizure.feed import normalised_rows, row_feed
from fedward.tasks.seizure.job import SeizureJob, SeizureSource
from fedward.tasks.seizure.network import SeizureNetwork, mean_and_deviation, row_moments
from fedward.tasks.seizure.scoring import mean_probabilities, window_probabilities
from fedward.tasks.seizure.synthetic import write_eeg_site
from fedward.tasks.seizure.windows import Windows

LABELS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "seizures_warned": "Share warned of",
    "seizures": "Seizures",
    "false_alarms_per_hour": "False alarms an hour",
    "samples": "Windows",
}


class SeizureTask(BinaryTask[SeizureJob, SeizureSource, Windows, SeizureNetwork]):
    job_type = SeizureJob
    source_type = SeizureSource
    headline = "auroc"
    labels = LABELS
    class_names = ("interictal", "preictal")
    interval_metrics = ("auroc", "sensitivity", "specificity")
    threshold_goal = "balanced accuracy"
    score_sizes = binary.score_sizes() | {"events": len(EVENT_COUNTS)}

    def read(self, source: SeizureSource, job: SeizureJob, cache: Cache) -> Dataset:
        return read_eeg(source, job, cache)

    def synthesize(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        write_eeg_site(folder, site, patients, rng)

    def synthesize_signatures(self, folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
        write_eeg_site(folder, site, patients, rng, signature=True)

    def summarize(self, records: Sequence[Windows], job: SeizureJob) -> Statistics:
        return pool(row_moments(*record.rows(), job.compress) for record in records)

    def summary_width(self, columns: Sequence[str]) -> int:
        return 2 + 2 * len(columns)

    def summary_rows(self, record: Windows, job: SeizureJob, columns: Sequence[str]) -> np.ndarray:
        return private_moments.bounded_rows(record, job, columns)

    def agree(self, job: SeizureJob, summaries: Mapping[str, Summary]) -> SeizureJob:
        columns = Counter(summary.columns for summary in summaries.values()).most_common(1)[0][0]
        if differences := [
            _difference(site, s.columns, columns) for site, s in summaries.items() if s.columns != columns
        ]:
            usual = some_of([site for site, summary in summaries.items() if summary.columns == columns])
            raise UserError(f"The sites' feature columns differ. Compared with {usual}: {'; '.join(differences)}.")
        return job.model_copy(update={"features": columns})

    def build_model(self, job: SeizureJob, backbone_weights: Path | None = None) -> SeizureNetwork:
        features = job.features or FEATURES
        plugged = plugged_network(job.model_copy(update={"features": features}))
        return SeizureNetwork(len(features), job.compress, plugged)

    def is_settled(self, job: SeizureJob) -> bool:
        return job.features is not None

    def probes(self, job: SeizureJob, model: SeizureNetwork) -> list[Probe]:
        example = torch.randn(64, len(model.mean))
        return [Probe(model.layers, example, "logits, N×1", lambda shape, rows: shape == (rows, 1))]

    def calibrate(self, model: SeizureNetwork, job: SeizureJob, summaries: Mapping[str, Summary]) -> None:
        classes = self.class_counts(summaries, job)
        pooled = pool(summary.statistics for summary in summaries.values())
        scales = (
            private_moments.estimate(pooled, job, job.features or ()) if job.privacy else mean_and_deviation(pooled)
        )
        model.calibrate(*scales, classes)

    def feed(self, records: Sequence[Windows], job: SeizureJob, model: SeizureNetwork) -> Feed:
        feed = row_feed(*normalised_rows(records, model), job.batch_size, device_of(model))
        return feed._replace(rows_per_sample=np.concatenate([record.channels[record.kept] for record in records]))

    def loss(self, model: SeizureNetwork, batch: Batch) -> torch.Tensor:
        logits = model.layers(batch.inputs)[:, 0].float()
        return functional.binary_cross_entropy_with_logits(logits, batch.targets, pos_weight=model.positive_weight)

    def score(
        self, records: Sequence[Windows], job: SeizureJob, model: SeizureNetwork, threshold: float | None
    ) -> Iterator[Statistics]:
        timed = []
        for record in records:
            kept, probabilities = record.kept, window_probabilities(record, model)
            yield binary.score_samples(probabilities, record.labels[kept])
            if threshold is not None and record.begins is not None and record.coming is not None:
                clock, flagged = (record.patient, record.clock), probabilities >= threshold
                timed.append(Scored(clock, record.begins[kept], flagged, record.labels[kept], record.coming[kept]))
        yield {"samples": np.zeros(2), "events": count_events(timed, job)}

    def validator(self, records: Sequence[Windows], job: SeizureJob, model: SeizureNetwork) -> Validator:
        rows, labels = normalised_rows(records, model)[0], np.concatenate([record.classes for record in records])
        channels = np.concatenate([record.channels[record.kept] for record in records])
        return lambda own: binary.score_samples(mean_probabilities(own.layers, rows, channels), labels)

    def predict(
        self, source: SeizureSource, job: SeizureJob, model: SeizureNetwork, threshold: float, out: Path
    ) -> None:
        from fedward.tasks.seizure.prediction import predict

        predict(source, job, model, threshold, out)

    def portable(self, job: SeizureJob, model: SeizureNetwork) -> Portable:
        return Portable(
            nn.Sequential(model, nn.Sigmoid()),
            torch.randn(2, len(model.mean)),
            takes=f"rows of raw features, N×{len(model.mean)}, in the order of the model card",
            gives="each row's probability of preictal, N. A window's score is the mean over its channels",
        )

    def metrics(self, scores: Statistics, threshold: float) -> Metrics:
        seizures, warned, false_alarms, hours = scores["events"]
        return binary.binary_metrics(scores, threshold) | {
            "seizures": round(seizures) if seizures or hours else None,
            "seizures_warned": ratio(warned, seizures),
            "false_alarms_per_hour": ratio(false_alarms, hours),
        }

    def preprocessing(self, job: SeizureJob, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {
            "signal": {"unit": "uV", "rate_hz": RATE, "window_seconds": WINDOW_SECONDS, "montage": "bipolar"},
            "band_hz": [job.highpass_hz, job.lowpass_hz],
            "features": job.features,
            "transform": "asinh" if job.compress else None,
            "normalisation": {"mean": weights["mean"].tolist(), "std": weights["deviation"].tolist()},
        }


def _difference(site: str, own: Sequence[str], usual: Sequence[str]) -> str:
    lacks, adds = sorted(set(usual) - set(own)), sorted(set(own) - set(usual))
    parts = [f"{verb} {some_of(names, 20)}" for verb, names in (("lacks", lacks), ("also has", adds)) if names]
    return f"{site} {' and '.join(parts)}"

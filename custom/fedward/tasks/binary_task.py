"""What tasks with two classes share."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy.special import expit

from fedward.core.errors import UserError
from fedward.core.messages import Metrics, Statistics, Summary, pool
from fedward.tasks import binary
from fedward.tasks.base import JobType, ModelType, RecordType, SourceType, Task

# Under privacy every bin takes noise, so there are only a few.
_COARSE_STARTS = np.searchsorted(binary.EDGES, expit([-np.inf, -3, -1.5, -0.6, 0, 0.6, 1.5, 3]))
_COARSE_WIDTHS = np.diff(_COARSE_STARTS, append=binary.BINS)


class BinaryTask(Task[JobType, SourceType, RecordType, ModelType]):
    class_names: ClassVar[tuple[str, str]]
    threshold_goal: ClassVar[str]
    score_width = 2 * len(_COARSE_STARTS)

    def summarize(self, records: Sequence[RecordType], job: JobType) -> Statistics:
        return pool({"classes": np.bincount(record.classes, minlength=2)} for record in records)

    def summary_width(self, columns: Sequence[str]) -> int:
        return 2

    def summary_rows(self, record: RecordType, job: JobType, columns: Sequence[str]) -> np.ndarray:
        return np.eye(2)[record.classes]

    def class_counts(self, summaries: Mapping[str, Summary], job: JobType) -> np.ndarray:
        """The federation's training samples of each class, or numbers in that ratio. A site may have only one class."""
        pooled = pool(summary.statistics for summary in summaries.values())
        if job.privacy:  # these lead the bounded sums; where noise drowns them, the classes count alike
            return np.maximum(pooled["bounded"][:2], 0) + np.sqrt(pooled["variance"]) + 1e-9 if pooled else np.ones(2)
        counts = pooled.get("classes", np.zeros(2))
        if counts.all():
            return counts
        training = [summary for summary in summaries.values() if summary.samples and summary.samples["train"]]
        if any("classes" not in summary.statistics for summary in training):
            return np.ones(2)  # a site withholds its counts where a class covers too few patients
        missing = self.class_names[int(counts.argmin())]
        raise UserError(f"No site has {missing} training data. `fedward data check` shows each site's classes.")

    def choose_threshold(self, validation: Statistics) -> float:
        return binary.best_threshold(validation, self.threshold_goal)

    def centred(self, scores: Statistics, threshold: float) -> Statistics:
        histograms = [name for name in scores if name.endswith(("negatives", "positives"))]
        return scores | {name: binary.centred(scores[name], threshold) for name in histograms}

    def roc(self, scores: Statistics) -> np.ndarray | None:
        return binary.roc_points(scores)

    def merit(self, metrics: Metrics) -> float | None:
        """The loss settles ties, which are common on little data, and ranks rounds where validation has one class."""
        tie_break = 1e-9 * (metrics["loss"] or 0)
        if metrics["auroc"] is not None:
            return (metrics[self.headline] or 0) - tie_break
        return None if metrics["loss"] is None else -tie_break

    def score_rows(self, scores: Statistics) -> np.ndarray:
        counts = [np.add.reduceat(scores[name], _COARSE_STARTS) for name in ("negatives", "positives")]
        return np.repeat(np.eye(self.score_width), np.concatenate(counts).astype(int), axis=0)

    def scores_from_rows(self, total: np.ndarray) -> Statistics:
        negatives, positives = (np.repeat(own / _COARSE_WIDTHS, _COARSE_WIDTHS) for own in np.split(total, 2))
        return {"negatives": negatives, "positives": positives, "samples": np.array([negatives.sum(), positives.sum()])}

"""Metrics of a binary classifier from score histograms, which add up across sites."""

from functools import lru_cache

import numpy as np
from scipy.special import expit, logit

from fedward.core.messages import Statistics
from fedward.tasks.base import ratio

BINS = 4096
# Bins are 0.35% of the logit wide, and finer around zero, so neither a timid nor a saturated model ties many scores.
_SCALE, _MOST_LOGIT = 0.05, 30
EDGES = expit(_SCALE * np.sinh(np.linspace(-1, 1, BINS + 1) * np.arcsinh(_MOST_LOGIT / _SCALE)))[:-1]
EDGES[0] = 0
_TINY = 1e-12


def score_sizes(prefix: str = "") -> dict[str, int]:
    return {f"{prefix}samples": 2, f"{prefix}loss": 2, f"{prefix}negatives": BINS, f"{prefix}positives": BINS}


def score_samples(probabilities: np.ndarray, labels: np.ndarray, prefix: str = "") -> Statistics:
    bins, positive = np.searchsorted(EDGES, probabilities, side="right") - 1, labels == 1
    losses = -np.log(np.maximum(np.where(positive, probabilities, 1 - probabilities), _TINY))
    return {
        f"{prefix}samples": np.bincount(positive, minlength=2),
        f"{prefix}loss": np.bincount(positive, losses, minlength=2),
        f"{prefix}negatives": np.bincount(bins[~positive], minlength=BINS),
        f"{prefix}positives": np.bincount(bins[positive], minlength=BINS),
    }


def _at_or_above(histogram: np.ndarray) -> np.ndarray:
    return np.cumsum(histogram[::-1])[::-1]


def binary_metrics(scores: Statistics, threshold: float, prefix: str = "") -> dict[str, int | float | None]:
    """A score at or above `threshold` is a positive. `loss` weighs both classes equally."""
    negatives, positives = scores[f"{prefix}negatives"], scores[f"{prefix}positives"]
    n, p = negatives.sum(), positives.sum()
    cut = np.searchsorted(EDGES, threshold)
    tp, fp = positives[cut:].sum(), negatives[cut:].sum()
    fn, tn = p - tp, n - fp
    hits, flagged = _at_or_above(positives), _at_or_above(positives + negatives)
    precisions = np.divide(hits, flagged, out=np.zeros(BINS), where=flagged > 0)
    f1, other_f1 = ratio(2 * tp, 2 * tp + fp + fn) if p else None, ratio(2 * tn, 2 * tn + fp + fn) if n else None
    class_losses = [loss / count for loss, count in zip(scores[f"{prefix}loss"], (n, p), strict=True) if count]
    metrics = {
        "auroc": ratio(negatives @ (hits - positives / 2), n * p),
        "auprc": ratio(positives @ precisions, p) if n else None,
        "accuracy": ratio(tp + tn, n + p),
        "sensitivity": ratio(tp, p),
        "specificity": ratio(tn, n),
        "precision": ratio(tp, tp + fp),
        "f1": f1,
        "macro_f1": None if f1 is None or other_f1 is None else (f1 + other_f1) / 2,
        "loss": ratio(sum(class_losses), len(class_losses)) or None,  # privacy withholds it
        "samples": round(n + p),
        "positives": round(p),
    }
    return {prefix + name: value for name, value in metrics.items()}


def centred(histogram: np.ndarray, threshold: float) -> np.ndarray:
    """Moved along the logit until the threshold lies at one half. No count changes sides."""
    return np.bincount(_moved_bins(threshold), histogram, minlength=BINS)


@lru_cache(maxsize=16)
def _moved_bins(threshold: float) -> np.ndarray:
    cut, middle = min(int(np.searchsorted(EDGES, threshold)), BINS - 1), np.searchsorted(EDGES, 0.5)
    logits = logit(np.maximum(EDGES, 1e-300))
    moved = np.searchsorted(logits, logits + (logits[middle] - logits[cut]) + 1e-9, side="right") - 1
    return np.where(np.arange(BINS) < cut, moved.clip(0, middle - 1), moved.clip(middle, BINS - 1))


def roc_points(scores: Statistics) -> np.ndarray | None:
    """At most 101 points, evenly spread along the curve."""
    rates = np.array([np.append(_at_or_above(scores[name]), 0)[::-1] for name in ("negatives", "positives")], float)
    if not rates[:, -1].all():
        return None
    rates /= rates[:, -1:]
    chosen = np.unique(np.searchsorted(rates.sum(0), np.linspace(0, 2, 101)).clip(max=BINS))
    return np.array([1 - rates[0, chosen], rates[1, chosen]]).round(4)


def best_threshold(scores: Statistics, goal: str) -> float:
    """Of the thresholds within one standard error of the best F1, or balanced accuracy, the one nearest 0.5.

    On little validation data the very best threshold is mostly luck. It is 0.5 where a class is missing.
    """
    tp, fp = _at_or_above(scores["positives"]), _at_or_above(scores["negatives"])
    if not (tp[0] and fp[0]):
        return 0.5
    merit = 2 * tp / (tp + fp + tp[0]) if goal == "f1" else (tp / tp[0] + 1 - fp / fp[0]) / 2
    best = min(merit.max(), 1)
    good = EDGES[merit >= best - np.sqrt(best * (1 - best) / (2 * min(tp[0], fp[0])))]
    return float(good[np.abs(good - 0.5).argmin()])

"""Per-image Dice and IoU, as sums for each polyp size."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from fedward.core.messages import Metrics, Statistics
from fedward.tasks.base import ratio

SIZES = ("empty", "small", "medium", "large")
_SIZE_LIMITS = (0.05, 0.15)
SCORE_SIZES = dict.fromkeys(("samples", "dice", "iou"), len(SIZES) + 1)
"""The last place is for images whose size class is withheld."""
LABELS = {
    "dice": "Dice",
    "iou": "IoU",
    "dice_small": "Dice, small polyps",
    "dice_medium": "Dice, medium",
    "dice_large": "Dice, large",
    "dice_empty": "Dice, no polyp",
    "samples": "Images",
}


def size_class(area: float) -> int:
    """An index into SIZES, from the share of the image that the mask covers."""
    return 1 + bisect_right(_SIZE_LIMITS, area) if area else 0


def score_image(predicted: np.ndarray, truth: np.ndarray) -> Statistics:
    true_area, overlap = np.count_nonzero(truth), np.count_nonzero(predicted & truth)
    both_areas = true_area + np.count_nonzero(predicted)
    dice, iou = (2 * overlap / both_areas, overlap / (both_areas - overlap)) if both_areas else (1.0, 1.0)
    image = np.eye(len(SIZES) + 1)[size_class(true_area / truth.size)]
    return {"samples": image, "dice": image * dice, "iou": image * iou}


def unsized(totals: Sequence[float]) -> Statistics:
    """From the number of images and their sums of Dice and IoU."""
    return {name: np.eye(len(SIZES) + 1)[-1] * total for name, total in zip(SCORE_SIZES, totals, strict=True)}


def summarize_scores(scores: Statistics) -> Metrics:
    images = scores["samples"]  # noise can put a sum above it
    metrics = {name: ratio(min(scores[name].sum(), images.sum()), images.sum()) for name in ("dice", "iou")}
    for index, size in enumerate(SIZES):
        metrics |= {f"{name}_{size}": ratio(scores[name][index], images[index]) for name in ("dice", "iou")}
    return metrics | {"samples": round(images.sum())}

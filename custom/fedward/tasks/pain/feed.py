"""Augmented training batches of faces."""

from collections.abc import Sequence

import numpy as np
import torch

from fedward.tasks.base import Batch, Feed, shuffled_feed
from fedward.tasks.pain.data import Faces
from fedward.tasks.pain.framing import GREY
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.models import face_input

MOST_SHIFT = 0.04


def face_feed(records: Sequence[Faces], job: PainJob, device: torch.device) -> Feed:
    labels = np.concatenate([record.labels for record in records])
    faces, start = records[0].entry.scratch((len(labels), job.side, job.side), np.uint8), 0
    for record in records:
        faces[start : (start := start + record.samples)] = record.pixels()

    def take(indices: np.ndarray, rng: np.random.Generator) -> Batch:
        pixels = mirrored_and_shifted(faces[indices], rng) if job.augment else faces[indices]
        return Batch(face_input(torch.from_numpy(pixels).to(device)), torch.from_numpy(labels[indices]).to(device))

    return shuffled_feed(len(labels), job.batch_size, take)._replace(is_deterministic=not job.augment)


def mirrored_and_shifted(faces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The shifts are as large as the differences between a detector's framing and landmarks'."""
    count, side = faces.shape[:2]
    reach = round(MOST_SHIFT * side)
    padded = np.pad(faces, ((0, 0), (reach, reach), (reach, reach)), constant_values=GREY)
    places, directions = rng.integers(2 * reach + 1, size=(count, 2)), rng.choice([1, -1], count)
    moved = zip(padded, places, directions, strict=True)
    return np.stack([face[y : y + side, x : x + side][:, ::direction] for face, (y, x), direction in moved])

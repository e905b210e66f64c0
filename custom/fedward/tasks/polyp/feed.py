"""Augmented, multi-scale training batches from the cache."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn import functional

from fedward.tasks.base import Batch, Feed, Step, shuffled_batches, steps_per_epoch
from fedward.tasks.data import Record
from fedward.tasks.images import imagenet_input
from fedward.tasks.polyp.distortion import distorted
from fedward.tasks.polyp.job import PolypJob


def scaled_side(image_size: int, scale: float) -> int:
    return max(1, round(image_size * scale / 32)) * 32


def flipped_and_turned(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.rot90(pixels[:, ::-1] if rng.integers(2) else pixels, int(rng.integers(4)))


def polyp_feed(records: Sequence[Record], job: PolypJob, device: torch.device) -> Feed:
    sides = [scaled_side(job.image_size, scale) for scale in job.scales]

    def load(indices: np.ndarray, rng: np.random.Generator) -> Batch:
        # The mask is a fourth channel, so it cannot part from its image.
        samples = [records[index].entry.read("pixels") for index in indices]
        if job.augment:
            samples = [flipped_and_turned(sample, rng) for sample in samples]
        pixels = torch.from_numpy(np.ascontiguousarray(np.stack(samples))).to(device)
        if job.augment and job.distort:
            pixels = distorted(pixels, rng)
        return Batch(imagenet_input(pixels[..., :3]), pixels[:, None, :, :, 3] / 255)

    def take(indices: np.ndarray, rng: np.random.Generator) -> Batch:
        return _scaled(load(indices, rng), sides[rng.integers(len(sides))])

    def epoch(rng: np.random.Generator) -> Iterator[Step]:
        for indices in shuffled_batches(len(records), job.batch_size, rng):
            if job.every_scale:
                batch = load(indices, rng)
                yield from ([_scaled(batch, side)] for side in sides)
            else:
                yield [take(indices, rng)]

    steps = steps_per_epoch(len(records), job.batch_size) * (len(sides) if job.every_scale else 1)
    return Feed(steps, epoch, take, rows_per_pass=min(job.batch_size or 8, 32))


def _scaled(batch: Batch, side: int) -> Batch:
    return Batch(_resized(batch.inputs, side), _resized(batch.targets, side))


def _resized(maps: torch.Tensor, side: int) -> torch.Tensor:
    return maps if maps.shape[-1] == side else functional.interpolate(maps, (side, side), mode="bilinear")

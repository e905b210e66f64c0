"""From images to a trained network's logits: the one path for scoring, predicting and export."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedward.tasks.base import device_of
from fedward.tasks.images import imagenet_input
from fedward.tasks.polyp.job import PolypJob

BATCH = 4
_MIRRORS = ([2], [3], [2, 3])


def _logits(model: nn.Module, pixels: torch.Tensor, flips: bool) -> torch.Tensor:
    images = imagenet_input(pixels)
    if not flips:
        return model(images)[-1]
    # In one pass, or an exported graph would hold the network four times.
    views = model(torch.stack([images, *(images.flip(axes) for axes in _MIRRORS)], 1).flatten(0, 1))[-1]
    plain, *mirrored = views.unflatten(0, (-1, 1 + len(_MIRRORS))).unbind(1)
    return torch.stack([plain, *(own.flip(axes) for own, axes in zip(mirrored, _MIRRORS, strict=True))]).mean(0)


def predicted_logits(model: nn.Module, pixels: Sequence[np.ndarray], flips: bool) -> torch.Tensor:
    """`pixels` are RGB images at the job's size."""
    return _logits(model, torch.from_numpy(np.stack(pixels)).to(device_of(model)), flips)


def sized(logits: torch.Tensor, shape: Sequence[int]) -> np.ndarray:
    return functional.interpolate(logits[None], tuple(shape), mode="bilinear")[0, 0].cpu().numpy()


class Segmenter(nn.Module):
    """From RGB images of any size to probabilities of that size."""

    def __init__(self, model: nn.Module, job: PolypJob) -> None:
        super().__init__()
        self.model, self.side, self.flips = model, job.image_size, job.flips

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        small = functional.interpolate(images, (self.side, self.side), mode="bilinear", antialias=True)
        logits = _logits(self.model, small.permute(0, 2, 3, 1), self.flips)
        return functional.interpolate(logits, images.shape[-2:], mode="bilinear").sigmoid()

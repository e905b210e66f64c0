"""Boundary-weighted BCE plus IoU."""

from collections.abc import Sequence

import torch
from torch.nn import functional

WINDOW = 31


def pixel_weights(masks: torch.Tensor) -> torch.Tensor:
    """1 + 5·|local mean − mask|. The zero-padded box mean is separable, and each half is one banded matrix."""
    rows, columns = (_band(side, masks.device) for side in masks.shape[-2:])
    return 1 + 5 * (rows @ masks @ columns - masks).abs()


def _band(side: int, device: torch.device) -> torch.Tensor:
    position = torch.arange(side, device=device)
    return ((position[:, None] - position).abs() <= WINDOW // 2) / WINDOW


def structure_loss(outputs: Sequence[torch.Tensor], masks: torch.Tensor) -> torch.Tensor:
    """Summed over the outputs, which are logits at any resolution, and averaged over the images."""
    with torch.autocast(masks.device.type, enabled=False):
        weights = pixel_weights(masks)
        weighted_masks, pixels = weights * masks, (1, 2, 3)
        total_weight, true_area = weights.sum(pixels), weighted_masks.sum(pixels)
        loss = masks.new_zeros(len(masks))
        for output in outputs:
            logits = functional.interpolate(output.float(), masks.shape[-2:], mode="bilinear")
            entropy = functional.binary_cross_entropy_with_logits(logits, masks, weights, reduction="none")
            probability = logits.sigmoid()
            overlap = (probability * weighted_masks).sum(pixels)
            union = (probability * weights).sum(pixels) + true_area - overlap
            loss = loss + entropy.sum(pixels) / total_weight + 1 - (overlap + 1) / (union + 1)
        return loss.mean()

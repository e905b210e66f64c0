"""Grad-CAM: where in a face a network finds its evidence.

Each position of the last maps is weighed by its own gradient (Draelos and Carin 2020). Behind global pooling, as in
ResNet and ConvNeXt, all positions share one gradient, and this is the original Grad-CAM. The small CNN's dense layer
reads each position differently. There the original's averaged gradient lights up regions that the model does not use.
"""

import numpy as np
import torch
from torch.nn import functional

from fedward.tasks.base import device_of
from fedward.tasks.pain.models import PainNetwork, face_input

BATCH = 16


def evidence_maps(network: PainNetwork, faces: np.ndarray, label: int) -> np.ndarray:
    """Each face's evidence for one class at each pixel, all on one scale so that they can be averaged."""
    parts = []
    for batch in torch.from_numpy(faces).split(BATCH):
        with torch.no_grad():
            maps = network.eval().maps(face_input(batch.to(device_of(network))))
        logits = network.classify(maps.requires_grad_())
        # The class's lead over the other: what raises both logits alike decides nothing.
        (gradient,) = torch.autograd.grad((logits[:, label] - logits[:, 1 - label]).sum(), maps)
        coarse = (gradient * maps.detach()).sum(1, keepdim=True).relu()
        inner = functional.interpolate(coarse, faces.shape[-1] - 2 * network.border, mode="bilinear")
        parts.append(functional.pad(inner, (network.border,) * 4)[:, 0].cpu().numpy())
    return np.concatenate(parts)

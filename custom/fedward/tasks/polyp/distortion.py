"""Random changes that stand in for another hospital's scope: its distance, angle, light and colour."""

import numpy as np
import torch
from torch.nn import functional

# More out than in, since the polyps that are missed are the small ones.
ZOOM = (0.55, 1.35)
MOST_STRETCH = 1.2
MOST_SHIFT = 0.3
LEFT_IN_PLACE = 0.2


def distorted(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """From and to NHWC in 0..255, with the mask as the fourth channel. Each image draws its own changes."""
    maps = pixels.permute(0, 3, 1, 2) / 255
    maps[:, :3] = _recoloured(maps[:, :3], rng)
    return _warped(maps, rng).permute(0, 2, 3, 1) * 255


def _recoloured(images: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    def factor(most: float, channels: int = 1) -> torch.Tensor:
        return torch.from_numpy(most ** rng.uniform(-1, 1, (len(images), channels, 1, 1))).to(images)

    grey = images.mean(1, keepdim=True)
    images = (grey + factor(1.6) * (images - grey)).clamp_(1e-4, 1)
    return (images.pow_(factor(1.5) * factor(1.15, 3)) * (factor(1.35) * factor(1.15, 3))).clamp_(0, 1)


def _warped(maps: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    count = len(maps)
    zoom = np.exp(rng.uniform(np.log(ZOOM[0]), np.log(ZOOM[1]), count))
    turn = np.exp(1j * rng.uniform(-np.pi / 4, np.pi / 4, count)) / zoom
    stretch = MOST_STRETCH ** rng.uniform(-0.5, 0.5, count)
    shift = rng.uniform(-MOST_SHIFT, MOST_SHIFT, (2, count))
    rows = [[turn.real * stretch, -turn.imag * stretch, shift[0]], [turn.imag / stretch, turn.real / stretch, shift[1]]]
    matrices = np.array(rows).transpose(2, 0, 1)
    matrices[rng.random(count) < LEFT_IN_PLACE] = np.eye(2, 3)
    grid = functional.affine_grid(torch.from_numpy(matrices).to(maps), list(maps.shape), align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)

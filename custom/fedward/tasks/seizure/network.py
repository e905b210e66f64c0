"""The seizure network, with the federation's normalisation inside it."""

import numpy as np
import torch
from torch import nn

from fedward.core.messages import Statistics

WIDTH = 64


class SeizureNetwork(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor
    positive_weight: torch.Tensor

    def __init__(self, features: int, compress: bool) -> None:
        super().__init__()
        self.compress = compress
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.register_buffer("positive_weight", torch.ones(1))
        hidden = [layer for inputs in (features, WIDTH, WIDTH) for layer in (nn.Linear(inputs, WIDTH), nn.ReLU(True))]
        self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, 1))

    def normalise(self, features: torch.Tensor) -> torch.Tensor:
        return ((features.asinh() if self.compress else features) - self.mean) / self.deviation

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.layers(self.normalise(features))[:, 0]

    def calibrate(self, classes: np.ndarray, moments: Statistics) -> None:
        negatives, positives = classes
        mean = moments["sum"] / (negatives + positives)
        deviation = np.sqrt(np.maximum(moments["squares"] / (negatives + positives) - mean**2, 0))
        constant = deviation <= 1e-6 * np.abs(mean)
        self.mean.copy_(torch.from_numpy(mean))
        self.deviation.copy_(torch.from_numpy(np.where(constant, 1, deviation)))
        self.positive_weight.fill_(negatives / positives)


def row_moments(features: np.ndarray, labels: np.ndarray, compress: bool) -> Statistics:
    values = (np.arcsinh(features) if compress else features).astype(np.float64)
    return {
        "classes": np.bincount(labels, minlength=2),
        "sum": values.sum(0),
        "squares": np.einsum("ij,ij->j", values, values),
    }

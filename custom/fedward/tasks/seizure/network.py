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

    def __init__(self, features: int, compress: bool, layers: nn.Module | None = None) -> None:
        """`layers` map normalised rows to a column of logits."""
        super().__init__()
        self.compress = compress
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.register_buffer("positive_weight", torch.ones(1))
        hidden = [layer for inputs in (features, WIDTH, WIDTH) for layer in (nn.Linear(inputs, WIDTH), nn.ReLU(True))]
        self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, 1)) if layers is None else layers

    def normalise(self, features: torch.Tensor) -> torch.Tensor:
        return ((features.asinh() if self.compress else features) - self.mean) / self.deviation

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.layers(self.normalise(features))[:, 0]

    def calibrate(self, mean: np.ndarray, deviation: np.ndarray, classes: np.ndarray) -> None:
        self.mean.copy_(torch.from_numpy(mean))
        self.deviation.copy_(torch.from_numpy(deviation))
        self.positive_weight.fill_(classes[0] / classes[1])


def mean_and_deviation(moments: Statistics) -> tuple[np.ndarray, np.ndarray]:
    mean = moments["sum"] / moments["rows"]
    deviation = np.sqrt(np.maximum(moments["squares"] / moments["rows"] - mean**2, 0))
    return mean, np.where(deviation <= 1e-6 * np.abs(mean), 1, deviation)


def row_moments(features: np.ndarray, labels: np.ndarray, compress: bool) -> Statistics:
    values = (np.arcsinh(features) if compress else features).astype(np.float64)
    return {
        "classes": np.bincount(labels, minlength=2),
        "rows": np.array([len(labels)]),
        "sum": values.sum(0),
        "squares": np.einsum("ij,ij->j", values, values),
    }

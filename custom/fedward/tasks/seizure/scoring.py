"""From rows of features to windows' scores."""

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from fedward.tasks.base import device_of
from fedward.tasks.seizure.feed import ROWS_PER_PASS
from fedward.tasks.seizure.network import SeizureNetwork
from fedward.tasks.seizure.windows import Windows


def mean_probabilities(network: nn.Module, rows: torch.Tensor, channels: np.ndarray) -> np.ndarray:
    """For each window, the mean over its channels' rows."""
    device = device_of(network)
    logits = torch.cat([network(part.to(device)) for part in rows.split(ROWS_PER_PASS[device.type])])
    probabilities = expit(logits.flatten().double().cpu().numpy())  # torch's rounds the last few another way
    return np.add.reduceat(probabilities, np.cumsum(channels) - channels) / channels


def window_probabilities(record: Windows, model: SeizureNetwork) -> np.ndarray:
    """Of the kept windows."""
    return mean_probabilities(model, torch.from_numpy(record.rows()[0]), record.channels[record.kept])

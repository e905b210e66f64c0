"""Moving weights between a torch model and plain arrays."""

import numpy as np
import torch
from torch import nn

from fedward.core.messages import Weights


def get_weights(model: nn.Module) -> dict[str, np.ndarray]:
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})

"""The memory layout in which sites run a model."""

from itertools import chain

import torch
from torch import nn


def to_channels_last(model: nn.Module) -> nn.Module:
    """Store the model's 2-D kernels channels-last, in place. `Module.to` would also try a 3-D kernel, and raise."""
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.dim() == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return model

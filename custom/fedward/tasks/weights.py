"""Moving weights between a torch model and plain arrays."""

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from fedward.core.errors import some_of
from fedward.core.messages import Weights

_NORMALISATIONS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def get_weights(model: nn.Module) -> dict[str, np.ndarray]:
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    """A third of the time of `load_state_dict`, which is much of a short round."""
    tensors = model.state_dict()
    if tensors.keys() != weights.keys() or any(own.shape != weights[name].shape for name, own in tensors.items()):
        raise RuntimeError(f"These are not this model's weights: {misfit(weights, model)}")
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(weights[name]))


def misfit(weights: Weights, model: nn.Module) -> str | None:
    """Why a file's weights cannot be this model's."""
    shapes = {(name, tuple(tensor.shape)) for name, tensor in model.state_dict().items()}
    if wrong := sorted({name for name, _ in shapes ^ {(name, array.shape) for name, array in weights.items()}}):
        return f"they differ in {some_of(wrong, 2)}"
    return next((f"{name} is not finite" for name, array in weights.items() if not np.isfinite(array).all()), None)


def normalisation_names(model: nn.Module) -> list[str]:
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, _NORMALISATIONS)]
    return [f"{name}.{key}" for name, layer in layers for key in layer.state_dict()]

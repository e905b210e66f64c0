"""Mixed precision that keeps clear of the CPU's faulty bf16 convolution.

On CPUs with bf16 instructions, torch's grouped and dilated convolution on channels-last maps crashes or returns NaN.
CaraNet has 27 such layers, and a timm backbone or a plugin may have more, as modules or as function calls.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_FORWARD = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation")
_ARGUMENT_NAMES: dict[Callable[..., Any], tuple[str, ...]] = {
    torch.conv1d: _FORWARD,
    torch.conv2d: _FORWARD,
    torch.conv3d: _FORWARD,
    torch.conv_transpose1d: _TRANSPOSED,
    torch.conv_transpose2d: _TRANSPOSED,
    torch.conv_transpose3d: _TRANSPOSED,
}


class _GroupedDilatedInFp32(TorchFunctionMode):
    """Runs each grouped, dilated convolution in fp32. Autograd then runs its backward pass in fp32 too."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _ARGUMENT_NAMES:
            return function(*args, **kwargs)
        arguments = dict(zip(_ARGUMENT_NAMES[function], args, strict=False)) | dict(kwargs)
        is_grouped = arguments.get("groups", 1) > 1
        if not (is_grouped and np.max(arguments.get("dilation", 1)) > 1):
            return function(*args, **kwargs)
        for name in ("input", "weight", "bias"):
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].float()
        with torch.autocast("cpu", enabled=False):
            return function(**arguments)


class MixedPrecision:
    """The precision of one model's forward passes in training."""

    def __init__(self, model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        # The guard sees every torch call, which a network of dense layers need not pay for.
        has_kernels = any(tensor.dim() > 2 for tensor in chain(model.parameters(), model.buffers()))
        self.is_guarded = has_kernels and device.type == "cpu" and dtype == torch.bfloat16

    @contextmanager
    def autocast(self) -> Iterator[None]:
        with (
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32),
            _GroupedDilatedInFp32() if self.is_guarded else nullcontext(),
        ):
            yield

"""A faster backward pass for large depthwise convolutions on CPUs, where it is a third of a ConvNeXt step."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional


class _Depthwise(torch.autograd.Function):
    """Both gradients are themselves forward depthwise convolutions, for which oneDNN has fast kernels."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(maps, kernel)
        return functional.conv2d(maps, kernel, bias, padding=kernel.shape[-1] // 2, groups=len(kernel))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        maps, kernel = ctx.saved_tensors
        batch, channels, height, width = maps.shape
        padding, planes = kernel.shape[-1] // 2, batch * channels
        of_maps = functional.conv2d(gradient, kernel.flip(2, 3), padding=padding, groups=channels)
        stacked = maps.permute(2, 3, 0, 1).reshape(1, height, width, planes).permute(0, 3, 1, 2)
        per_plane = functional.conv2d(stacked, gradient.reshape(planes, 1, height, width), None, 1, padding, 1, planes)
        of_kernel = per_plane.reshape(batch, *kernel.shape).sum(0)
        return of_maps, of_kernel, gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None


class DepthwiseConv2d(nn.Conv2d):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not (maps.is_cpu and torch.is_grad_enabled() and self.weight.requires_grad):
            return super().forward(maps)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
        return _Depthwise.apply(
            maps.to(dtype), self.weight.to(dtype), None if self.bias is None else self.bias.to(dtype)
        )


def speed_up_depthwise(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups == layer.in_channels == layer.out_channels:
            shape = (layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.padding_mode)
            if shape == ((7, 7), (3, 3), (1, 1), (1, 1), "zeros"):
                layer.__class__ = DepthwiseConv2d
    return model

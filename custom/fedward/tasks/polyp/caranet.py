"""CaraNet (Lou et al. 2022): a partial decoder, then context, axial attention and reverse attention at three levels."""

from itertools import accumulate

import torch
from torch import nn
from torch.nn import functional

from fedward.tasks.backbones import Pyramid

STRIDES = (8, 16, 32)
WIDTH = 32


def _conv(inputs: int, outputs: int, size: int = 3, dilation: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(
        inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, groups=groups, bias=False
    )


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels, eps=1e-3), nn.PReLU(channels))


def _activated(inputs: int, outputs: int, dilation: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, 3, dilation, groups), _activation(outputs))


def _doubled(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=2, mode="bilinear")


class PartialDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_32_to_16, self.gate_32_to_8, self.gate_16_to_8, self.carry_32 = (
            _conv(WIDTH, WIDTH) for _ in range(4)
        )
        self.join_16, self.carry_16 = (_conv(2 * WIDTH, 2 * WIDTH) for _ in range(2))
        self.join_8 = nn.Sequential(_conv(3 * WIDTH, 3 * WIDTH), _conv(3 * WIDTH, 3 * WIDTH))
        self.head = nn.Conv2d(3 * WIDTH, 1, 1)

    def forward(self, f8: torch.Tensor, f16: torch.Tensor, f32: torch.Tensor) -> torch.Tensor:
        up32 = _doubled(f32)
        gated16 = self.gate_32_to_16(up32) * f16
        gated8 = self.gate_32_to_8(_doubled(up32)) * self.gate_16_to_8(_doubled(f16)) * f8
        joined16 = self.join_16(torch.cat([gated16, self.carry_32(up32)], 1))
        return self.head(self.join_8(torch.cat([gated8, self.carry_16(_doubled(joined16))], 1)))


class DilatedBranch(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.chain = nn.ModuleList(_activated(*widths, dilation, groups=2) for widths in ((8, 2), (2, 2), (2, 4)))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        outputs = []
        for layer in self.chain:
            maps = layer(maps)
            outputs.append(maps)
        return torch.cat(outputs, 1)


class ChannelPyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.narrow = nn.Sequential(_activation(WIDTH), _activated(WIDTH, 8))
        self.branches = nn.ModuleList(DilatedBranch(dilation) for dilation in (1, 3, 5, 9))
        self.mix = nn.Sequential(_activation(WIDTH), _conv(WIDTH, WIDTH, 1))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        narrow = self.narrow(maps)
        return maps + self.mix(torch.cat(list(accumulate(branch(narrow) for branch in self.branches)), 1))


class AxisAttention(nn.Module):
    """Each row attends to every row, or each column to every column."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.query, self.key, self.value = (_conv(WIDTH, outputs, 1) for outputs in (4, 4, WIDTH))
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        query, key, value = (layer(maps).movedim(self.axis, 1) for layer in (self.query, self.key, self.value))
        attention = (query.flatten(2) @ key.flatten(2).mT).sigmoid()
        attended = (attention @ value.flatten(2)).reshape(value.shape).movedim(1, self.axis)
        return maps + self.gain * attended


class Refinement(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(
            ChannelPyramid(), _conv(WIDTH, WIDTH, 1), _conv(WIDTH, WIDTH), AxisAttention(2), AxisAttention(3)
        )
        self.correct = nn.Sequential(_activated(WIDTH, WIDTH), _activated(WIDTH, WIDTH), _activated(WIDTH, 1))

    def forward(self, maps: torch.Tensor, prediction: torch.Tensor) -> torch.Tensor:
        prediction = functional.interpolate(prediction, maps.shape[-2:], mode="bilinear")
        return prediction + self.correct(self.attend(maps) * (1 - prediction.sigmoid()))


class CaraNet(nn.Module):
    def __init__(self, backbone: Pyramid) -> None:
        super().__init__()
        self.backbone = backbone
        self.reduce = nn.ModuleList(_activated(channels, WIDTH) for channels in backbone.channels)
        self.decoder = PartialDecoder()
        self.refinements = nn.ModuleList(Refinement() for _ in STRIDES)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        levels = [reduce(maps) for reduce, maps in zip(self.reduce, self.backbone(images), strict=True)]
        predictions = [self.decoder(*levels)]
        for refine, maps in zip(self.refinements, reversed(levels), strict=True):
            predictions.append(refine(maps, predictions[-1]))
        return predictions

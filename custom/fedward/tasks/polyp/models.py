"""The polyp networks. Each returns a list of logit maps that are all supervised; the last is the prediction."""

import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from fedward.tasks.backbones import Pyramid
from fedward.tasks.polyp import caranet
from fedward.tasks.polyp.job import PolypJob

DEFAULT_BACKBONES = {"convnext": "convnext_tiny", "caranet": "res2net101d"}


class LightDecoder(nn.Module):
    """A top-down feature pyramid. GroupNorm keeps no statistics, so nothing in it is tied to one site's scanner."""

    STRIDES = (4, 8, 16, 32)

    def __init__(self, backbone: Pyramid, width: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone, width
        self.laterals = nn.ModuleList(self._block(channels, 1) for channels in backbone.channels)
        self.smoothing = nn.ModuleList(self._block(self.width, 3) for _ in self.STRIDES[1:])
        self.head = nn.Conv2d(self.width, 1, 1)

    def _block(self, inputs: int, size: int) -> nn.Sequential:
        convolution = nn.Conv2d(inputs, self.width, size, padding=size // 2, bias=False)
        return nn.Sequential(convolution, nn.GroupNorm(math.gcd(8, self.width // 4), self.width), nn.ReLU(inplace=True))

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        *finer, maps = (lateral(level) for lateral, level in zip(self.laterals, self.backbone(images), strict=True))
        for smooth, level in zip(self.smoothing, reversed(finer), strict=True):
            maps = smooth(level + functional.interpolate(maps, level.shape[-2:], mode="bilinear"))
        return [self.head(maps)]


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        from monai.networks import nets  # takes seconds to import

        norm = ("group", {"num_groups": 1})
        self.net = nets.UNet(2, 3, 1, (16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2, norm=norm)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [self.net(images)]


def backbone_name(job: PolypJob) -> str | None:
    return None if job.model == "unet" else job.backbone or DEFAULT_BACKBONES[job.model]


def build_model(job: PolypJob, backbone_weights: Path | None) -> nn.Module:
    name = backbone_name(job)
    if name is None:
        return UNet()
    if job.model == "caranet":
        return caranet.CaraNet(Pyramid(name, caranet.STRIDES, backbone_weights))
    return LightDecoder(Pyramid(name, LightDecoder.STRIDES, backbone_weights), job.decoder_width)

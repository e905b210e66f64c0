"""The polyp networks. Each returns a list of logit maps that are all supervised; the last is the prediction."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from fedward.tasks.backbones import Pyramid, is_plain_transformer
from fedward.tasks.base import plugged_network
from fedward.tasks.polyp import caranet
from fedward.tasks.polyp.job import PolypJob
from fedward.tasks.polyp.layers import block
from fedward.tasks.polyp.transformer import TransformerSegmenter

DEFAULT_BACKBONES = {"dino": "vit_small_patch14_dinov2", "convnext": "convnext_tiny", "caranet": "res2net101d"}


class LightDecoder(nn.Module):
    """A top-down feature pyramid."""

    STRIDES = (4, 8, 16, 32)

    def __init__(self, backbone: Pyramid, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.laterals = nn.ModuleList(block(channels, width, 1) for channels in backbone.channels)
        self.smoothing = nn.ModuleList(block(width, width, 3) for _ in self.STRIDES[1:])
        self.head = nn.Conv2d(width, 1, 1)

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


class Plugged(nn.Module):
    """Another package's network, from normalised images to one map of logits."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [self.net(images)]


def backbone_name(job: PolypJob) -> str | None:
    return job.backbone or DEFAULT_BACKBONES[job.model] if job.model in DEFAULT_BACKBONES else None


def build_model(job: PolypJob, backbone_weights: Path | None) -> nn.Module:
    name = backbone_name(job)
    if name is None:
        return UNet() if (net := plugged_network(job)) is None else Plugged(net)
    if job.model == "dino" and is_plain_transformer(name):
        return TransformerSegmenter(name, job.decoder_width, backbone_weights)
    if job.model == "caranet":
        return caranet.CaraNet(Pyramid(name, caranet.STRIDES, backbone_weights))
    return LightDecoder(Pyramid(name, LightDecoder.STRIDES, backbone_weights), job.decoder_width)

"""A plain vision transformer, such as DINOv2, under a decoder that recovers detail finer than its patches."""

import re
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from fedward.tasks.backbones import create_backbone
from fedward.tasks.polyp.layers import block

TAPS = 4
RATE_DECAY = 0.8
FROZEN_SHARE = 1 / 3


class TransformerSegmenter(nn.Module):
    def __init__(self, name: str, width: int, weights: Path | None) -> None:
        super().__init__()
        self.backbone = create_backbone(name, weights, num_classes=0, dynamic_img_size=True)
        self.depth, self.patch = len(self.backbone.blocks), self.backbone.patch_embed.patch_size[0]
        self.taps = sorted({self.depth - 1 - index * self.depth // 6 for index in range(TAPS)})
        self.unfold = nn.Sequential(
            block(len(self.taps) * self.backbone.embed_dim, 4 * width, 1), nn.PixelShuffle(2), block(width, width, 3)
        )
        self.detail = nn.Sequential(block(3, 16, 3, stride=2), block(16, width // 2, 3, stride=2))
        self.narrow = block(width, width // 2, 1)
        self.refine = block(width // 2, width // 2, 3)
        self.head = nn.Conv2d(width // 2, 1, 1)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        side = [(length + self.patch // 2) // self.patch * self.patch for length in images.shape[-2:]]
        whole_patches = functional.interpolate(images, side, mode="bilinear")
        tokens = self.backbone.forward_intermediates(whole_patches, self.taps, norm=True, intermediates_only=True)
        coarse, detail = self.narrow(self.unfold(torch.cat(tokens, 1))), self.detail(images)
        return [self.head(self.refine(detail + functional.interpolate(coarse, detail.shape[-2:], mode="bilinear")))]

    def pretrained_rate(self, name: str) -> float:
        """Early blocks hold what carries over to other hospitals, so they learn slowly, and the first not at all."""
        if name.startswith("backbone.norm"):
            return 1
        index = int(match[1]) if (match := re.match(r"backbone\.blocks\.(\d+)", name)) else -1
        return RATE_DECAY ** (self.depth - 1 - index) if index >= FROZEN_SHARE * self.depth else 0

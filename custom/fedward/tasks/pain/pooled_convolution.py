"""A 5×5 convolution and the max-pool behind it, in a shape that suits a CPU's vector units."""

import torch
from torch import nn
from torch.nn import functional


def pooled_convolution(maps: torch.Tensor, layer: nn.Conv2d) -> torch.Tensor:
    """`max_pool2d(layer(maps), 2)` for maps of an even side.

    Ten or twenty channels leave much of each vector empty. So every 2×2 block of pixels becomes one position with four
    times the channels, in the input and in the output, and the pool is a maximum within a position.
    """
    shifted = [functional.pad(layer.weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    blocks = functional.conv2d(_in_blocks(maps), _in_blocks(torch.cat(shifted)))
    count, _, height, width = blocks.shape
    corners = blocks.permute(0, 2, 3, 1).reshape(count, height, 4 * width, -1).permute(0, 3, 1, 2)
    pooled = functional.max_pool2d(corners, (1, 4))
    return pooled if layer.bias is None else pooled + layer.bias.to(pooled.dtype)[:, None, None]


def _in_blocks(maps: torch.Tensor) -> torch.Tensor:
    count, channels, height, width = maps.shape
    pairs = maps.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return pairs.transpose(2, 3).reshape(count, height // 2, width // 2, 4 * channels).permute(0, 3, 1, 2)

"""What the polyp decoders are built from."""

import math

from torch import nn


def block(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    """GroupNorm keeps no statistics, so nothing in it is tied to one site's scanner."""
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(math.gcd(8, outputs // 4), outputs), nn.ReLU(inplace=True))

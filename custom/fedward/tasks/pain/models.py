"""The pain networks. Each takes standardised grey faces and returns two logits."""

from abc import ABC, abstractmethod
from pathlib import Path

import torch
from torch import nn

from fedward.tasks.backbones import create_backbone
from fedward.tasks.pain.framing import CONTRAST, GREY
from fedward.tasks.pain.job import PainJob

DEFAULT_BACKBONES = {"resnet50": "resnet50", "convnext": "convnext_tiny"}


class PainNetwork(nn.Module, ABC):
    class_weights: torch.Tensor
    border = 0
    """The pixels at a face's edge on which no position of the maps is centred."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("class_weights", torch.ones(2))

    @abstractmethod
    def maps(self, faces: torch.Tensor) -> torch.Tensor:
        """What the last convolution finds."""

    @abstractmethod
    def classify(self, maps: torch.Tensor) -> torch.Tensor: ...

    def forward(self, faces: torch.Tensor) -> torch.Tensor:
        return self.classify(self.maps(faces))


class SmallCnn(PainNetwork):
    border = 6

    def __init__(self, side: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU()
        )
        inputs = 20 * (((side - 4) // 2 - 4) // 2) ** 2
        # Channel dropout does the same after the pooling as before it, on a quarter of the values.
        self.head = nn.Sequential(
            nn.Dropout2d(), nn.Flatten(), nn.Linear(inputs, 50), nn.ReLU(), nn.Dropout(), nn.Linear(50, 2)
        )

    def maps(self, faces: torch.Tensor) -> torch.Tensor:
        return self.convolutions(faces)

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        return self.head(maps)


class BackboneClassifier(PainNetwork):
    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        self.backbone = create_backbone(name, weights, num_classes=0)
        self.head = nn.Linear(getattr(self.backbone, "head_hidden_size", self.backbone.num_features), 2)

    def maps(self, faces: torch.Tensor) -> torch.Tensor:
        return self.backbone.forward_features(faces.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone.forward_head(maps))


def backbone_name(job: PainJob) -> str | None:
    return None if job.model == "cnn" else job.backbone or DEFAULT_BACKBONES[job.model]


def build_model(job: PainJob, backbone_weights: Path | None) -> PainNetwork:
    name = backbone_name(job)
    return BackboneClassifier(name, backbone_weights) if name else SmallCnn(job.side)


def face_input(pixels: torch.Tensor) -> torch.Tensor:
    """From uint8 NHW to channels-last NCHW, with each face at mean 0 and deviation 1."""
    return pixels[..., None].float().sub_(GREY).div_(CONTRAST).permute(0, 3, 1, 2)

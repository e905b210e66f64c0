"""The pain networks. Each takes standardised grey faces and returns two logits."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from fedward.tasks.backbones import create_backbone
from fedward.tasks.base import device_of, plugged_network
from fedward.tasks.pain.framing import CONTRAST, GREY, oval
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.pooled_convolution import pooled_convolution

DEFAULT_BACKBONES = {"resnet50": "resnet50", "convnext": "convnext_tiny"}
SCORING_BATCH = 32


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
        # Private training watches each layer's own call, and runs in evaluation mode.
        if not (self.training and faces.is_cpu and faces.shape[-1] % 4 == 0):
            return self.convolutions(faces)
        return pooled_convolution(self.convolutions[:3](faces), cast(nn.Conv2d, self.convolutions[3])).relu()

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


class Plugged(PainNetwork):
    """Another package's network, from standardised faces to two logits. Grad-CAM then looks at the pixels."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def maps(self, faces: torch.Tensor) -> torch.Tensor:
        return faces

    def classify(self, maps: torch.Tensor) -> torch.Tensor:
        return self.net(maps)


class FaceScorer(nn.Module):
    """From aligned grey crops to probabilities: `framing.standardised` in operations that ONNX has."""

    inside: torch.Tensor

    def __init__(self, model: PainNetwork, side: int) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("inside", torch.from_numpy(oval(side)).float())

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        def mean(values: torch.Tensor) -> torch.Tensor:
            return (values * self.inside).sum((2, 3), keepdim=True) / self.inside.sum()

        centred = crops - mean(crops)
        faces = (GREY + CONTRAST * centred / mean(centred**2).sqrt().clamp(min=1)).round().clamp(0, 255)
        return self.model((faces - GREY) / CONTRAST * self.inside).softmax(1)[:, 1]


def backbone_name(job: PainJob) -> str | None:
    return job.backbone or DEFAULT_BACKBONES[job.model] if job.model in DEFAULT_BACKBONES else None


def build_model(job: PainJob, backbone_weights: Path | None) -> PainNetwork:
    if name := backbone_name(job):
        return BackboneClassifier(name, backbone_weights)
    return SmallCnn(job.side) if (net := plugged_network(job)) is None else Plugged(net)


@torch.no_grad()
def pain_probabilities(faces: np.ndarray, model: PainNetwork) -> np.ndarray:
    batches = torch.from_numpy(faces).split(SCORING_BATCH)
    logits = torch.cat([model(face_input(batch.to(device_of(model)))) for batch in batches])
    return logits.double().softmax(1)[:, 1].cpu().numpy()


def face_input(pixels: torch.Tensor) -> torch.Tensor:
    """From uint8 NHW to channels-last NCHW, with each face at mean 0 and deviation 1."""
    return pixels[..., None].float().sub_(GREY).div_(CONTRAST).permute(0, 3, 1, 2)

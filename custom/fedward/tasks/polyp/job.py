"""The polyp task's settings."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

from pydantic import Field

from fedward.core.job import Job, default
from fedward.core.settings import AnyCase
from fedward.tasks.backbones import BackboneName

QUICK = {"model": "unet", "image_size": 64, "rounds": 6, "local_epochs": 3, "lr": 0.003}


class PolypJob(Job):
    PRIVATE = MappingProxyType({
        "privacy": {"unit": "record", "epsilon": 8, "sample_rate": 0.1, "steps": 25},
        "rounds": 6, "lr": 0.01, "backbone_lr_factor": 0, "decoder_width": 16, "scales": [1], "clip_value": None,
    })  # fmt: skip

    task: Annotated[Literal["polyp"], AnyCase] = default("task", "polyp")
    model: Annotated[Literal["convnext", "caranet", "unet"], AnyCase] = default("model", "convnext")
    pretrained: bool = default("pretrained", True)
    rounds: int = default("rounds", 10)
    batch_size: int | None = default("batch_size", 8)
    schedule: Annotated[Literal["constant", "cosine"], AnyCase] = default("schedule", "cosine")
    clip_value: float | None = default("clip_value", 0.5)
    validation_fraction: float = default("validation_fraction", 0.1)
    quick: dict[str, Any] = default("quick", QUICK)

    backbone: BackboneName | None = Field(
        None, description="A timm model; null is convnext_tiny for convnext and res2net101d for caranet."
    )
    decoder_width: int = Field(64, ge=8, le=512, multiple_of=8, description="The channels of convnext's decoder.")
    image_size: int = Field(224, ge=32, le=2048, multiple_of=32, description="The side to which images are resized.")
    scales: tuple[Annotated[float, Field(ge=0.25, le=2)], ...] = Field(
        (0.75, 1, 1.25), min_length=1, max_length=16, description="Multiples of image_size to train at."
    )
    every_scale: bool = Field(False, description="Take a step at every scale for each batch, not at a random one.")
    augment: bool = Field(True, description="Flip and turn training images at random.")

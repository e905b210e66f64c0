"""The polyp task's settings."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

from pydantic import Field

from fedward.core.job import Job, default
from fedward.core.settings import AnyCase
from fedward.tasks.backbones import BackboneName

QUICK = {"model": "unet", "image_size": 64, "rounds": 6, "local_epochs": 3, "lr": 0.003, "distort": False}


class PolypJob(Job):
    PRIVATE = MappingProxyType({
        "privacy": {"unit": "record", "epsilon": 8, "sample_rate": 0.1, "steps": 25},
        "rounds": 6, "lr": 0.01, "backbone_lr_factor": 0, "decoder_width": 16, "scales": [1], "clip_value": None,
        "model": "convnext", "image_size": 224, "distort": False, "flips": False,
    })  # fmt: skip

    MOMENTUM = 0.3  # few rounds, and the first matter most: at 0.9 the server lags behind the sites
    MODELS = ("dino", "convnext", "caranet", "unet")
    INHERITED = (*Job.INHERITED, "backbone", "decoder_width", "image_size")
    LABELLING = ()

    task: Annotated[Literal["polyp"], AnyCase] = default("task", "polyp")
    model: Annotated[str, AnyCase] = default("model", "dino")
    pretrained: bool = default("pretrained", True)
    rounds: int = default("rounds", 24)
    batch_size: int | None = default("batch_size", 8)
    schedule: Annotated[Literal["constant", "cosine"], AnyCase] = default("schedule", "cosine")
    clip_value: float | None = default("clip_value", 0.5)
    validation_fraction: float = default("validation_fraction", 0.1)
    quick: dict[str, Any] = default("quick", QUICK)

    backbone: BackboneName | None = Field(
        None, description="A timm model; null is the model's own: DINOv2-Small, ConvNeXt-Tiny or Res2Net-101."
    )
    decoder_width: int = Field(
        64, ge=8, le=512, multiple_of=8, description="The decoder's channels, in dino and convnext."
    )
    image_size: int = Field(288, ge=32, le=2048, multiple_of=32, description="The side to which images are resized.")
    scales: tuple[Annotated[float, Field(ge=0.25, le=2)], ...] = Field(
        (0.75,), min_length=1, max_length=16, description="Multiples of image_size to train at."
    )
    every_scale: bool = Field(False, description="Take a step at every scale for each batch, not at a random one.")
    augment: bool = Field(True, description="Flip and turn training images at random.")
    distort: bool = Field(True, description="With augment: also zoom, tilt, shift and recolour them.")
    flips: bool = Field(True, description="After training, average each prediction over four mirror images.")

"""The pain task's settings."""

from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedward.core.job import Job, default
from fedward.core.settings import AnyCase
from fedward.tasks.backbones import BackboneName

BioVidClass = Annotated[Literal["bl1", "pa1", "pa2", "pa3", "pa4"], AnyCase]


class PainJob(Job):
    PRIVATE = MappingProxyType({
        "privacy": {"unit": "patient", "epsilon": 8, "sample_rate": 0.5, "steps": 5, "rows_per_patient": 16},
        "rounds": 10, "lr": 0.005, "schedule": "cosine", "image_size": 32, "patience": None, "quick": {},
    })  # fmt: skip

    MODELS = ("cnn", "resnet50", "convnext")
    INHERITED = (*Job.INHERITED, "backbone", "image_size")
    LABELLING = ("pain_above_pspi", "biovid_no_pain", "biovid_pain", "biovid_frames", "biovid_exclusions")

    task: Annotated[Literal["pain"], AnyCase] = default("task", "pain")
    model: Annotated[str, AnyCase] = default("model", "cnn")
    pretrained: bool = default("pretrained", True)
    rounds: int = default("rounds", 20)
    local_epochs: int = default("local_epochs", 3)
    lr: float = default("lr", 3e-4)
    patience: int | None = default("patience", 8)
    quick: dict[str, Any] = default(
        "quick", {"model": "cnn", "image_size": 64, "rounds": 6, "local_epochs": 2, "lr": 0.001}
    )

    backbone: BackboneName | None = Field(None, description="Another timm model in place of resnet50 or convnext.")
    image_size: int | None = Field(None, ge=32, le=512, description="A face's side; null is 112 for cnn, else 224.")
    balance: bool = Field(True, description="Weight the loss so that both classes count alike across the federation.")
    augment: bool = Field(True, description="Mirror and shift training faces at random.")
    pain_above_pspi: float = Field(0, ge=0, lt=16, description="A UNBC frame shows pain where its PSPI is higher.")
    biovid_no_pain: tuple[BioVidClass, ...] = Field(("bl1",), description="BioVid's classes that count as 0.")
    biovid_pain: tuple[BioVidClass, ...] = Field(("pa3", "pa4"), description="BioVid's classes that count as 1.")
    biovid_frames: tuple[int, int] = Field((88, 138), description="The first and last frame used, counted from 1.")
    biovid_exclusions: bool = Field(True, description="Leave out BioVid's 20 subjects who show no expression.")

    @model_validator(mode="after")
    def _biovid_holds(self) -> Self:
        if set(self.biovid_pain) & set(self.biovid_no_pain):
            raise ValueError("biovid_pain and biovid_no_pain share a class")
        if not 1 <= self.biovid_frames[0] <= self.biovid_frames[1]:
            raise ValueError("biovid_frames is [first, last], counted from 1")
        return self

    @model_validator(mode="after")
    def _fits_the_backbone(self) -> Self:
        if self.model in ("resnet50", "convnext") and self.side % 32:
            raise ValueError(f"image_size must be a multiple of 32 for {self.model}, or it would not see the chin")
        return self

    @property
    def side(self) -> int:
        return self.image_size or (112 if self.model == "cnn" else 224)

"""The seizure task's settings: the job's, and those that only a site can know."""

from types import MappingProxyType
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedward.core.job import Job, default
from fedward.core.settings import AnyCase
from fedward.core.tables import column_name
from fedward.tasks.data import Source

Minutes = Annotated[float, Field(ge=0, le=7 * 24 * 60)]


class SeizureJob(Job):
    PRIVATE = MappingProxyType({
        "privacy": {"unit": "patient", "epsilon": 8, "sample_rate": 0.5, "steps": 5},
        "rounds": 10, "lr": 0.02, "schedule": "cosine", "quick": {},
    })  # fmt: skip

    MODELS = ("mlp",)
    INHERITED = (*Job.INHERITED, "features", "compress", "highpass_hz", "lowpass_hz", "preictal_minutes")
    LABELLING = ("preictal_minutes", "postictal_minutes", "interictal_margin_minutes", "highpass_hz", "lowpass_hz")

    task: Annotated[Literal["seizure"], AnyCase] = default("task", "seizure")
    model: Annotated[str, AnyCase] = default("model", "mlp")
    rounds: int = default("rounds", 100)
    local_epochs: int = default("local_epochs", 10)
    batch_size: int | None = default("batch_size", None)
    lr: float = default("lr", 0.01)
    quick: dict[str, Any] = default("quick", {"rounds": 20})

    preictal_minutes: Minutes = Field(30, gt=0, description="Class 1 is this long before an onset.")
    postictal_minutes: Minutes = Field(30, description="Windows this soon after a seizure are left out.")
    interictal_margin_minutes: Minutes = Field(60, description="Class 0 is at least this far from any seizure.")
    highpass_hz: float = Field(0.5, ge=0.1, le=10, description="The high-pass filter's cut-off.")
    lowpass_hz: float = Field(70, ge=20, le=120, description="The low-pass filter's cut-off.")
    compress: bool = Field(True, description="Take each feature's asinh before z-scoring, to tame heavy tails.")
    alarm_minutes: float = Field(5, ge=0.1, le=60, description="How far back an alarm looks.")
    alarm_share: float = Field(0.7, gt=0, le=1, description="The share of that time that must score as preictal.")
    features: tuple[str, ...] | None = Field(None, description="The input columns; null takes them from the sites.")
    feature_bounds: dict[str, tuple[float, float]] = Field(
        {}, description="Under privacy: a column's public [low, high]. Built in for the 53 features, else ±1000."
    )

    @field_validator("feature_bounds")
    @classmethod
    def _low_then_high(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        if wrong := [name for name, (low, high) in bounds.items() if low >= high]:
            raise ValueError(f"the bounds of {wrong[0]} must be [low, high]")
        return {column_name(name): own for name, own in bounds.items()}


class SeizureSource(Source):
    mains_hz: int | None = Field(None, ge=45, le=65, description="The mains frequency; null filters out 50 and 60.")
    same_person: tuple[tuple[str, ...], ...] = Field((), description="Groups of ids that are one patient.")
    blank_unit: Annotated[Literal["uv", "mv", "v"], AnyCase] | None = Field(
        None, description="The unit of channels that state none; null refuses them."
    )
    unlisted_seizure_free: bool = Field(False, description="Recordings that no list covers hold no seizure.")
    patient_depth: int | None = Field(
        None, ge=1, le=20, description="Which level of folders is the patient, where no list says and they are nested."
    )
    ignore_columns: tuple[str, ...] = Field((), description="Columns of a feature table that are not features.")

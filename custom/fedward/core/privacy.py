"""A job's differential privacy settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedward.core.settings import AnyCase, Settings

Unit = Literal["record", "patient", "site"]
UNITS: tuple[Unit, ...] = ("record", "patient", "site")
"""From the smallest to the largest."""


class Privacy(Settings):
    unit: Annotated[Unit, AnyCase] = Field("patient", description="What the guarantee hides.")
    epsilon: float | None = Field(None, ge=0.01, le=1e9, description="The whole run's budget, which sets the noise.")
    noise: float | None = Field(None, ge=0, le=1e6, description="In place of epsilon: a multiple of the sensitivity.")
    delta: float = Field(1e-5, ge=1e-20, lt=1, description="The chance that the guarantee fails.")
    clip: float | None = Field(1, ge=1e-6, le=1e6, description="The largest norm of a unit's gradient or update.")
    sample_rate: float = Field(0.2, ge=1e-7, le=1, description="Each patient's or record's chance to be in a step.")
    steps: int = Field(5, ge=1, le=100_000, description="Steps in a round, in place of local_epochs and batch_size.")
    rows_per_patient: int | None = Field(
        256,
        ge=1,
        le=10**9,
        description="How many of a patient's rows, at random, make their mean gradient; null is all.",
    )
    statistics_share: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The budget's share for counts and scores; 0 withholds them. null: 0.2, or 0 for site.",
    )
    validations: int = Field(2, ge=0, le=1000, description="How many rounds, evenly spread, are validated.")

    @model_validator(mode="after")
    def _one_way_to_set_the_noise(self) -> Self:
        if (self.epsilon is None) == (self.noise is None):
            raise ValueError("give either privacy.epsilon or privacy.noise")
        if self.clip is None and self.noise != 0:
            raise ValueError("noise means nothing without a clip")
        if self.noise is not None and 0 < self.noise < 1e-4:
            raise ValueError("noise is 0, or at least 0.0001")
        return self

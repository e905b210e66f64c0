"""What a site allows. It is part of the site's settings, so no job can change it."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fedward.core.privacy import UNITS, Unit
from fedward.core.settings import AnyCase, Settings

DEFAULT_MIN_PATIENTS = 3
# Until their total reaches this ε, the noise of `patient` and `site` jobs stands in for min_patients.
MOST_MEANINGFUL_EPSILON = 20


class OtherJobs(Settings):
    """The `site` mechanism for updates from an Executor that is not fedward's."""

    clip: float = Field(gt=0, le=1e6)
    noise: float = Field(ge=1e-4, le=1e6)


class Policy(Settings):
    unit: Annotated[Unit, AnyCase] | None = Field(None, description="The unit that jobs must protect, or a larger one.")
    epsilon: float | None = Field(None, gt=0, description="The budget of each data set, over all jobs, for ever.")
    delta: float = Field(1e-5, ge=1e-20, lt=1)
    allow_without_privacy: bool = Field(False, description="In place of a budget: take jobs that have no privacy.")
    tasks: tuple[Annotated[str, AnyCase], ...] | None = Field(None, description="The tasks allowed; null is all.")
    min_patients: int | None = Field(None, ge=0, description="The fewest patients that a statistic may cover.")
    labelling: dict[str, list[Any]] = Field(
        {}, description="Under a budget: other values that jobs may give these keys."
    )
    other_jobs: OtherJobs | None = None

    @model_validator(mode="after")
    def _unit_and_budget_together(self) -> Self:
        if (self.unit is None) != (self.epsilon is None):
            raise ValueError("give both unit and epsilon, or neither: either alone protects nothing")
        if self.unit and self.allow_without_privacy:
            raise ValueError("give a budget or allow_without_privacy, not both: one job without privacy ends a budget")
        return self

    @property
    def is_closed(self) -> bool:
        """Whether the admin has yet to say what may leave. A provisioned site then declines every job."""
        return self.unit is None and not self.allow_without_privacy

    def accepts(self, unit: Unit | None) -> bool:
        """Whether the budget, if there is one, can count a job that protects this unit."""
        return self.unit is None or (unit is not None and UNITS.index(unit) >= UNITS.index(self.unit))

    @property
    def least_patients(self) -> int:
        """None by default under a budget: there the noise does this work, and even a refusal tells something."""
        if self.min_patients is not None:
            return self.min_patients
        return 0 if self.unit else DEFAULT_MIN_PATIENTS

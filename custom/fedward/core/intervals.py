"""95% intervals that treat the patient as the unit.

A patient's influence is how far a figure moves when they are left out. Three sums of those values give the jackknife's
variance, add up across sites, and show no patient's own value, as bootstrap replicates would.
"""

import math
from collections.abc import Collection, Iterable

from pydantic import BaseModel, ConfigDict, Field
from scipy.special import expit, logit, stdtrit

LEAST_PATIENTS = 5


class Moments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    patients: int = Field(ge=0, le=10**12)
    total: float = Field(ge=-1e100, le=1e100)
    squares: float = Field(ge=0, le=1e200)


class Estimate(BaseModel):
    """Without `low` and `high` where the patients are too few, or all alike."""

    value: float
    low: float | None = None
    high: float | None = None
    patients: int | None = None

    @property
    def sign(self) -> int | None:
        """Of a difference: 0 while its interval holds zero."""
        return None if self.low is None or self.high is None else (self.low > 0) - (self.high < 0)


def moments_of(values: Collection[float]) -> Moments | None:
    """None where the figure is not defined without one of its patients."""
    if not all(map(math.isfinite, values)):
        return None
    return Moments(patients=len(values), total=math.fsum(values), squares=math.fsum(v * v for v in values))


def estimate(value: float, parts: Iterable[Moments | None], least: float = 0) -> Estimate:
    """Student's interval for a share, or with `least` −1 for a difference of two. It needs every part.

    A share's is formed on the logit scale, since towards 0 or 1 its errors are lopsided.
    """
    asked = list(parts)
    known = [part for part in asked if part]
    if not known or len(known) < len(asked):
        return Estimate(value=value)
    count = sum(part.patients for part in known)
    scatter = sum(part.squares for part in known) - sum(part.total for part in known) ** 2 / max(count, 1)
    if count < LEAST_PATIENTS or scatter < 1e-18:
        return Estimate(value=value, patients=count)
    reach = float(stdtrit(count - 1, 0.975)) * math.sqrt(scatter * (count - 1) / count)
    if least < 0 or not 0 < value < 1:
        return Estimate(value=value, low=max(value - reach, least), high=min(value + reach, 1), patients=count)
    low, high = (float(expit(logit(value) + sign * reach / (value * (1 - value)))) for sign in (-1, 1))
    return Estimate(value=value, low=low, high=high, patients=count)

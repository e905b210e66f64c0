"""Everything that passes between the server and a site."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, SkipValidation, TypeAdapter

from fedward.core.intervals import Moments

Weights = Mapping[str, np.ndarray]
Statistics = dict[str, np.ndarray]
Metrics = Mapping[str, int | float | None]


def _finite_vector(values: Any) -> np.ndarray:
    try:
        vector = np.atleast_1d(np.asarray(values, dtype=np.float64))
    except TypeError as error:
        raise ValueError("must be numbers") from error
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError("must be a vector of finite numbers")
    return vector


Vector = Annotated[np.ndarray, PlainValidator(_finite_vector), PlainSerializer(np.ndarray.tolist)]


Count = Annotated[int, Field(ge=0, le=10**12)]


def pool(parts: Iterable[Statistics]) -> Statistics:
    """Statistics are sums over samples, so their sum is the statistic of the pooled data."""
    total: Statistics = {}
    for part in parts:
        for key, values in part.items():
            total[key] = total[key] + values if key in total else values
    return total


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    weights: SkipValidation[Weights | None] = Field(None, exclude=True, repr=False)


RunId = Annotated[str, Field(max_length=100, pattern=r"^[\w.-]+$")]
Role = Literal["model", "baseline"]
Stage = Literal["admit", "prepare", "work", "leave"]
"""A site admits a run by its policy, prepares its data, works, and at last frees the budget that went unused."""


class Test(BaseModel):
    """A test that a site has scored, and all sites' centred sums from it."""

    run: RunId
    pooled: dict[str, Vector] = {}


class Request(Message):
    """What the server asks of a site.

    At the stage `work` it asks to score weights, to train from them, or both; or for the spread of `tests`; or else
    for a summary.
    """

    run: RunId
    job: dict[str, Any]
    seconds: float
    stage: Stage = "work"
    round: int = Field(0, ge=0, le=10**6)
    units: float | None = Field(1, ge=1, le=1e12)
    """The public count by which a private step divides. None, where the site withheld it, leaves it to the site."""
    score: Literal["validation", "test", "all"] | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    train: bool = False
    tests: dict[Role, Test] = {}

    @property
    def is_final(self) -> bool:
        return self.score in ("test", "all")


class Done(Message):
    """The reply at every stage but `work`. It carries nothing."""

    kind: Literal["done"] = "done"


class Summary(Message):
    kind: Literal["summary"] = "summary"
    samples: dict[Literal["train", "validation", "test"], Count] | None = Field(None, min_length=3)
    """Under privacy these count the protected units, with noise, or are withheld."""
    columns: tuple[str, ...] = ()
    statistics: dict[str, Vector] = {}
    synthetic: bool = False
    quick: bool = False
    epsilon: float | None = None


class Result(Message):
    kind: Literal["result"] = "result"
    scores: dict[str, Vector] | None = None
    loss: float | None = None
    epsilon: float | None = None
    """What the site has spent on this run. None is unbounded."""


class Spread(Message):
    kind: Literal["spread"] = "spread"
    totals: dict[Role, dict[str, Vector]] = {}
    moments: dict[str, Moments] = {}
    """By SCOPE/ROLE/METRIC, such as pooled/difference/dice."""


FailureCode = Literal[
    "settings", "data", "job", "deadline", "memory", "disk", "diverged", "internal", "version",
    "closed", "task", "needs_privacy", "accepts_code", "labelling", "fractions", "weak_privacy",
    "budget", "plan", "ledger", "failures", "no_ids", "few_patients",
]  # fmt: skip
CAUSES: dict[FailureCode, str] = {
    "settings": "its settings are invalid or name no data for this task",
    "data": "its data cannot be used; `fedward data check` there says why",
    "job": "it cannot run this job's settings",
    "deadline": "it missed the deadline",
    "memory": "it ran out of memory; a smaller batch_size may help",
    "disk": "its disk is full",
    "diverged": "the model's scores are not finite there; a lower lr may help",
    "internal": "it hit an unexpected error; its own log has the detail",
    "version": "it runs a version of fedward that does not work with the server's",
    "closed": "its admin has not yet set a policy; `fedward site check` there says which line to add",
    "task": "its policy does not allow this task",
    "needs_privacy": "its policy requires differential privacy, for a unit that this job does not protect",
    "budget": "this is more than its remaining privacy budget, less what running jobs have reserved",
    "plan": "the run has used up its privacy plan, or began with another",
    "labelling": "under its budget a job keeps the task's default labelling, unless `policy.labelling` there lists it",
    "fractions": "its first job fixes its split for good, so validation_fraction and test_fraction must each be from "
    "0.02 to 0.5, and leave 0.3 for training",
    "ledger": "its privacy ledger is damaged",
    "accepts_code": "it requires privacy, so its admin must first stop it from accepting bundled code",
    "no_ids": "its data has no patient ids, so set privacy.unit to record",
    "few_patients": "it has fewer patients than its policy lets a result cover",
    "weak_privacy": "with so little noise, over all its runs, a result could show one patient; lower epsilon",
    "failures": "too many private requests failed there today, and failures are not charged",
}


class Failure(Message):
    """A code and no text, since an error's text can name a file or a patient."""

    kind: Literal["failure"] = "failure"
    code: FailureCode


Reply = Done | Summary | Result | Spread | Failure
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])

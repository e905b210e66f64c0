"""What a run has done so far. Written out, this is `metrics.json`."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from fedward.core.intervals import Estimate
from fedward.core.messages import Metrics
from fedward.core.model_file import library_versions
from fedward.server.inbox import Inbox

NO_TRAINING_DATA = "it has no training data, or too few patients in it for its policy"


class Scores(BaseModel):
    pooled: Metrics
    sites: dict[str, Metrics]
    dropped: dict[str, str] = {}


class Estimates(BaseModel):
    pooled: dict[str, Estimate]
    sites: dict[str, dict[str, Estimate]]


class Roc(BaseModel):
    specificity: list[float]
    sensitivity: list[float]


class Round(BaseModel):
    round: int
    seconds: float
    sites: list[str]
    """Those whose updates made this round's model."""
    dropped: dict[str, str]
    training: Scores
    validation: Scores | None = None
    epsilon: dict[str, float] = {}


def round_record(number: int, seconds: float, inbox: Inbox, sizes: Mapping[str, int]) -> Round:
    losses = {site: loss for site, loss in inbox.losses.items() if loss is not None}
    pooled = float(np.average(list(losses.values()), weights=[sizes[site] for site in losses])) if losses else None
    training = Scores(pooled={"loss": pooled}, sites={site: {"loss": loss} for site, loss in inbox.losses.items()})
    epsilons = {site: value for site, value in sorted(inbox.epsilons.items()) if value is not None}
    sites = sorted(inbox.updates)
    return Round(round=number, seconds=seconds, sites=sites, dropped=inbox.dropped, training=training, epsilon=epsilons)


class History(BaseModel):
    format: Literal[1] = 1
    status: Literal["running", "completed", "failed"] = "running"
    error: str | None = None
    resumable: bool = False
    run: str
    notes: list[str] = []
    resumed_after: list[int] = []
    synthetic_data: bool = False
    quick_settings: bool = False
    seconds: float = 0
    samples: dict[str, dict[str, int] | None] = {}
    """For each site, the size of each side of its split. Under privacy: noised counts of units, or None."""
    classes: dict[str, dict[str, int]] = {}
    """For each site: in its training data, or where the task sends none of those counts, in its test data."""
    earlier_sites: list[str] = []
    """Those that trained the model that this run started from."""
    bytes_sent: dict[str, int] = {}
    """The weights that each site sent."""
    bytes_received: dict[str, int] = {}
    peak_memory: int = 0
    """Of the server's process, in bytes. With the local engine the sites are in it too."""
    absent: dict[str, str] = {}
    """Sites that never joined, and why."""
    best_round: int | None = None
    stopped: str | None = None
    """Why training ended before its last round."""
    threshold: float | None = None
    test: Scores | None = None
    intervals: Estimates | None = None
    baseline: Estimates | None = None
    difference: Estimates | None = None
    """The test's figures minus the baseline's."""
    roc: Roc | None = None
    site_rocs: dict[str, Roc] = {}
    privacy: dict[str, Any] = {"unit": None, "epsilon": None}
    job: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=library_versions)
    rounds: list[Round] = []

    @property
    def missing(self) -> dict[str, str]:
        """The sites that are not in the results, and why."""
        if self.test is None:
            return self.absent
        causes = self.absent | self.test.dropped
        return {site: cause for site, cause in sorted(causes.items()) if site not in self.test.sites}

    def estimates(self, names: Collection[str]) -> Estimates | None:
        """The test's figures, which have no intervals under privacy."""

        def bare(metrics: Metrics) -> dict[str, Estimate]:
            return {name: Estimate(value=value) for name in names if (value := metrics.get(name)) is not None}

        if self.intervals or not self.test:
            return self.intervals
        return Estimates(
            pooled=bare(self.test.pooled), sites={site: bare(own) for site, own in self.test.sites.items()}
        )

"""What a run has done so far. Written out, this is `metrics.json`."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from fedward.core.messages import Metrics
from fedward.server.inbox import Inbox

FORMAT = 1


class Scores(BaseModel):
    pooled: Metrics
    sites: dict[str, Metrics]
    dropped: dict[str, str] = {}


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


def library_versions() -> dict[str, str]:
    libraries = ("fedward", "nvflare", "torch", "timm", "monai", "opacus", "numpy")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


class History(BaseModel):
    format: int = FORMAT
    status: Literal["running", "completed", "failed"] = "running"
    error: str | None = None
    resumable: bool = False
    run: str
    resumed_after: list[int] = []
    synthetic_data: bool = False
    quick_settings: bool = False
    seconds: float = 0
    samples: dict[str, dict[str, int] | None] = {}
    """For each site, the size of each side of its split. Under privacy: noised counts of units, or None."""
    absent: dict[str, str] = {}
    """Sites that never joined, and why."""
    best_round: int | None = None
    stopped: str | None = None
    """Why training ended before its last round."""
    threshold: float | None = None
    test: Scores | None = None
    privacy: dict[str, Any] = {"unit": None, "epsilon": None}
    job: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=library_versions)
    rounds: list[Round] = []

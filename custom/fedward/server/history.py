"""What a run has done so far. Written out, this is `metrics.json`."""

import platform
from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedward.core.messages import Metrics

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


def library_versions() -> dict[str, str]:
    libraries = ("fedward", "nvflare", "torch", "timm", "monai", "numpy")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


class History(BaseModel):
    format: int = FORMAT
    status: Literal["running", "completed", "failed"] = "running"
    error: str | None = None
    synthetic_data: bool = False
    quick_settings: bool = False
    seconds: float = 0
    samples: dict[str, dict[str, int]] = {}
    """For each site, the size of each side of its split."""
    absent: dict[str, str] = {}
    """Sites that never joined, and why."""
    best_round: int | None = None
    stopped_early: bool = False
    threshold: float | None = None
    test: Scores | None = None
    privacy: dict[str, Any] = {"unit": None, "guarantee": "none: updates were sent without differential privacy"}
    job: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=library_versions)
    rounds: list[Round] = []

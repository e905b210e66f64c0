"""What a study found. Written out, this is `study.json`."""

from typing import Any, Literal

from pydantic import BaseModel

from fedward.core.intervals import Estimate
from fedward.server.history import Roc

FILE_NAME = "study.json"
Figures = dict[str, Estimate]


class Row(BaseModel):
    """The arms on one set of test patients."""

    site: str
    arms: dict[str, Figures] = {}
    """By central, local and federated."""
    differences: dict[str, Figures] = {}
    """Federated minus central, and minus local."""


class Strategy(BaseModel):
    name: str
    settings: str
    validation: float | None
    test: Figures = {}
    from_fedavg: Figures = {}
    seeds: list[float] = []
    """The headline on the test, with each seed."""


class Cost(BaseModel):
    """Of training one model, or for the local arm all the sites' models."""

    seconds: float
    bytes_sent: float
    peak_memory: int


class SiteSize(BaseModel):
    patients: int | None = None
    classes: dict[str, int] = {}


class Setting(BaseModel):
    """One way to cut the data into sites, with one variant and one privacy setting."""

    label: str
    partition: str
    sites: int
    variant: str
    privacy: str
    epsilon: float | None = None
    leaks: bool
    chosen: str = ""
    rows: list[Row] = []
    """The first is the answer."""
    strategies: list[Strategy] = []
    curves: dict[str, dict[int, float]] = {}
    rocs: dict[str, Roc] = {}
    costs: dict[str, Cost] = {}
    sizes: dict[str, SiteSize] = {}


class CellRecord(BaseModel):
    name: str
    contender: str
    fold: int
    seed: int
    point: dict[str, Any]
    status: str
    error: str | None
    validation: float | None
    rounds: int
    seconds: float
    bytes_sent: int
    peak_memory: int
    chosen: bool
    is_local: bool


class Findings(BaseModel):
    format: Literal[1] = 1
    title: str
    task: str
    search_by: str
    synthetic_data: bool
    has_patient_ids: bool | None
    live: bool
    absent: dict[str, str] = {}
    """The live federation's sites that took no part, and why."""
    settings: list[Setting]
    cells: list[CellRecord]
    winners: dict[str, str]
    """For each job folder, what it holds."""
    study: dict[str, Any]
    versions: dict[str, str]

"""What a cell leaves behind, and its score in a search."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ValidationError

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import write_text
from fedward.core.messages import CAUSES
from fedward.server.history import History
from fedward.study.cells import Cell


class Outcome(BaseModel):
    format: Literal[1] = 1
    status: Literal["completed", "diverged", "failed", "pruned"]
    error: str | None = None
    curve: dict[int, dict[str, float]] = {}
    """Each validated round's pooled metrics."""
    rounds: int = 0
    best_round: int | None = None
    seconds: float = 0
    bytes_sent: int = 0
    peak_memory: int = 0
    epsilon: float | None = None
    run: str = ""
    synthetic_data: bool = False

    @classmethod
    def of(cls, history: History, status: str, error: str | None = None) -> "Outcome":
        return cls.model_validate(
            history.model_dump(include={"best_round", "seconds", "peak_memory", "run", "synthetic_data"})
            | {
                "status": status,
                "error": error,
                "curve": curve_of(history),
                "rounds": len(history.rounds),
                "bytes_sent": sum(history.bytes_sent.values()),
                "epsilon": history.privacy["epsilon"],
            }
        )

    def score(self, metric: str) -> float | None:
        return late_mean(self.curve, self.rounds, metric)


def verdict_on(error: RunFailed | UserError) -> str | None:
    """What to record of a cell that ended in this error.

    None where the fault may be a machine's or a site's, so that the cell must run again once that is mended.
    """
    codes = {code for code in CAUSES if f"[{code}]" in str(error)}
    if codes - {"job", "diverged"}:
        return None
    if "not finite" in str(error) or "diverged" in str(error):
        return "diverged"
    return "failed" if codes or isinstance(error, UserError) else None


def curve_of(history: History) -> dict[int, dict[str, float]]:
    validated = ((record.round, record.validation.pooled) for record in history.rounds if record.validation)
    return {number: {name: own for name, own in pooled.items() if own is not None} for number, pooled in validated}


def late_mean(curve: Mapping[int, Mapping[str, float]], rounds: int, metric: str) -> float | None:
    """Over the last quarter of the first `rounds`."""
    late = [own[metric] for number, own in curve.items() if 0.75 * rounds < number <= rounds and metric in own]
    return fmean(late) if late else None


def merit(score: float | None, metric: str) -> float:
    """Higher is better."""
    return float("-inf") if score is None else -score if metric == "loss" else score


class Shelf:
    """The cells' folders. A cell's outcome is written last, so that it vouches for the rest."""

    def __init__(self, out: Path) -> None:
        self.root = out / "cells"
        self._known: dict[str, Outcome] = {}

    def folder(self, cell: Cell) -> Path:
        return self.root / cell.name

    def outcome(self, cell: Cell) -> Outcome | None:
        if cell.name not in self._known:
            try:
                self._known[cell.name] = Outcome.model_validate_json((self.folder(cell) / "outcome.json").read_bytes())
            except (FileNotFoundError, ValidationError):
                return None
        return self._known[cell.name]

    def put(self, cell: Cell, outcome: Outcome) -> None:
        write_text(self.folder(cell) / "outcome.json", outcome.model_dump_json())
        self._known[cell.name] = outcome

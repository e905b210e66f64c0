"""Writing a run folder as the run goes, and reading it back."""

import time
from pathlib import Path

from fedward.core.files import write_text
from fedward.core.messages import Weights
from fedward.core.model_file import ModelCard, write_model
from fedward.core.progress import log
from fedward.report.curves import Curves
from fedward.report.page import render_report
from fedward.report.text import figure
from fedward.server.history import History, Round
from fedward.tasks import get_task, parse_job

METRICS = "metrics.json"
SECONDS_BETWEEN_SAVES = 10.0
SECONDS_BETWEEN_LINES = 1.0


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._curves = Curves(folder / "tensorboard")
        self._saved = self._logged = -float("inf")

    def round_scored(self, history: History, record: Round) -> None:
        self._curves.add("training", record.training, record.round)
        if record.validation:
            self._curves.add("validation", record.validation, record.round)
        now = time.monotonic()
        if now - self._logged >= SECONDS_BETWEEN_LINES or record.round == history.job["rounds"]:
            self._logged = now
            _log_round(history, record)
        if now - self._saved >= SECONDS_BETWEEN_SAVES:
            self._saved = now
            self._write_metrics(history)

    def finished(self, history: History, best: Weights | None) -> None:
        """The metrics come last, so that "completed" vouches for the whole folder."""
        if best is not None:
            write_model(self.folder / "model.safetensors", best, _model_card(history, best))
        if history.test and history.best_round:
            self._curves.add("test", history.test, history.best_round)
        self._curves.close()
        write_text(self.folder / "report.html", render_report(history))
        self._write_metrics(history)

    def _write_metrics(self, history: History) -> None:
        write_text(self.folder / METRICS, history.model_dump_json(indent=2) + "\n")


def read_history(folder: Path) -> History | None:
    path = folder / METRICS
    return History.model_validate_json(path.read_bytes()) if path.exists() else None


def _log_round(history: History, record: Round) -> None:
    task = get_task(history.job["task"])
    log.info(
        "Round %d of %d: training loss %s, validation %s %s, %.1f s",
        record.round,
        history.job["rounds"],
        figure(record.training.pooled["loss"]),
        task.labels[task.headline],
        figure(record.validation.pooled[task.headline]) if record.validation else "not scored",
        record.seconds,
    )


def _model_card(history: History, weights: Weights) -> ModelCard:
    job = parse_job(history.job)
    shared = {"status", "job", "threshold", "privacy", "synthetic_data", "quick_settings", "versions"}
    return ModelCard.model_validate(
        history.model_dump(include=shared)
        | {
            "task": job.task,
            "round": history.best_round,
            "preprocessing": get_task(job.task).preprocessing(job, weights),
        }
    )

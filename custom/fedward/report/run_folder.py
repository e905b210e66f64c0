"""Writing a run folder as the run goes, and reading it back."""

import time
from collections.abc import Mapping
from pathlib import Path

from fedward.core.files import write_text
from fedward.core.messages import Weights
from fedward.core.model_file import ModelCard, write_model
from fedward.core.progress import log
from fedward.report.curves import Curves
from fedward.report.page import render_report
from fedward.report.text import epsilon_text, figure, privacy_text
from fedward.server.history import History, Round, Scores
from fedward.tasks import get_task, parse_job

METRICS = "metrics.json"
OUTPUTS = ("model.safetensors", "report.html", "tensorboard", METRICS)
SECONDS_BETWEEN_SAVES = 10.0
SECONDS_BETWEEN_LINES = 1.0


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._curves = Curves(folder / "tensorboard")
        self._saved = self._logged = -float("inf")

    def round_scored(self, history: History, record: Round) -> None:
        self._curves.add("training", record.training, record.round)
        self._add_spending(record.epsilon, record.round)
        if record.validation:
            self._curves.add("validation", record.validation, record.round)
        now = time.monotonic()
        if now - self._logged >= SECONDS_BETWEEN_LINES or record.round == history.job["rounds"]:
            self._logged = now
            log.info("%s", describe_round(history, record))
        if now - self._saved >= SECONDS_BETWEEN_SAVES:
            self._saved = now
            self._write_metrics(history)

    def finished(self, history: History, best: Weights | None) -> None:
        """The metrics come last, so that "completed" vouches for the whole folder."""
        if best is not None:
            write_model(self.folder / "model.safetensors", best, _model_card(history, best))
        if history.test and history.best_round:
            self._curves.add("test", history.test, history.best_round)
        if history.privacy["unit"]:
            log.info("%s", privacy_text(history))
            self._add_spending(
                {site: own["epsilon"] for site, own in history.privacy["sites"].items()}, len(history.rounds) + 1
            )
        self._curves.close()
        write_text(self.folder / "report.html", render_report(history))
        self._write_metrics(history)

    def _add_spending(self, epsilons: Mapping[str, float | None], step: int) -> None:
        if known := {site: {"epsilon": value} for site, value in epsilons.items() if value is not None}:
            most = max(own["epsilon"] for own in known.values())
            self._curves.add("privacy", Scores(pooled={"epsilon": most}, sites=dict(known)), step)

    def _write_metrics(self, history: History) -> None:
        write_text(self.folder / METRICS, history.model_dump_json(indent=2) + "\n")


def read_history(folder: Path) -> History | None:
    path = folder / METRICS
    return History.model_validate_json(path.read_bytes()) if path.exists() else None


def describe_round(history: History, record: Round) -> str:
    task, parts = get_task(history.job["task"]), []
    if record.training.pooled["loss"] is not None:
        parts.append(f"training loss {figure(record.training.pooled['loss'])}")
    if record.validation:
        parts.append(f"validation {task.labels[task.headline]} {figure(record.validation.pooled[task.headline])}")
    if record.epsilon:
        parts.append(f"ε {epsilon_text(max(record.epsilon.values()))}")
    parts.append(f"{len(record.sites)} of {len(history.samples)} sites, {record.seconds:.1f} s")
    return f"Round {record.round} of {history.job['rounds']}: {', '.join(parts)}"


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

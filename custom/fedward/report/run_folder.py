"""Writing a run folder as the run goes, and reading it back."""

import json
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from fedward.core.errors import UserError
from fedward.core.files import read_text, write_text
from fedward.core.messages import Weights
from fedward.core.model_file import FILE_NAME, ModelCard, write_model
from fedward.core.progress import log
from fedward.report.curves import Curves
from fedward.report.page import write_report
from fedward.report.text import epsilon_text, figure, privacy_text
from fedward.server.history import History, Round, Scores
from fedward.site.local_layers import own_model
from fedward.tasks import get_task, parse_job

METRICS = "metrics.json"
OUTPUTS = (FILE_NAME, "report.html", "results.csv", "rounds.csv", "tensorboard", METRICS)
SECONDS_BETWEEN_SAVES = 10.0
SECONDS_BETWEEN_LINES = 1.0
MOST_BYTES = 2**32

Results = TypeVar("Results", bound=BaseModel)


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
        if history.status == "completed" or record.round < max(history.resumed_after, default=0):
            return  # an earlier attempt's round, told again for the curves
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
            write_model(self.folder / FILE_NAME, best, _model_card(history, best))
        if history.test and history.best_round:
            self._curves.add("test", history.test, history.best_round)
        if history.privacy["unit"]:
            log.info("%s", privacy_text(history))
            self._add_spending(
                {site: own["epsilon"] for site, own in history.privacy["sites"].items()}, len(history.rounds) + 1
            )
        self._curves.close()
        write_report(history, self.folder)
        self._write_metrics(history)

    def _add_spending(self, epsilons: Mapping[str, float | None], step: int) -> None:
        if known := {site: {"epsilon": value} for site, value in epsilons.items() if value is not None}:
            most = max(own["epsilon"] for own in known.values())
            self._curves.add("privacy", Scores(pooled={"epsilon": most}, sites=dict(known)), step)

    def _write_metrics(self, history: History) -> None:
        write_text(self.folder / METRICS, history.model_dump_json(indent=2) + "\n")


def read_history(folder: Path) -> History | None:
    return read_results(History, folder / METRICS)


def read_results(kind: type[Results], path: Path) -> Results | None:
    if not path.exists():
        return None
    try:
        values = json.loads(read_text(path, MOST_BYTES))
        if values["format"] > kind.model_fields["format"].default:
            raise UserError(f"{path} was written by a later fedward. Upgrade fedward to open it.")
        return kind.model_validate(values)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged, or fedward did not write it.") from error


def collect_site_models(states: Mapping[str, Path], history: History, out: Path) -> None:
    """Those of simulated sites that kept layers of their own."""
    for site, state in states.items():
        if (path := own_model(state, history.run)).exists():
            (out / "sites").mkdir(exist_ok=True)
            shutil.move(path, out / "sites" / f"{quote(site, safe='')}.safetensors")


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
    shared = {
        "status",
        "job",
        "threshold",
        "privacy",
        "synthetic_data",
        "quick_settings",
        "versions",
        "samples",
        "earlier_sites",
    }
    return ModelCard.model_validate(
        history.model_dump(include=shared)
        | {
            "task": job.task,
            "round": history.best_round,
            "preprocessing": get_task(job.task).preprocessing(job, weights),
            "absent": history.missing,
            "test": history.test.pooled if history.test else {},
            "intervals": history.intervals.pooled if history.intervals else {},
            "lacks_local_layers": job.local_norm,
        }
    )

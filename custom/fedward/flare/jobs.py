"""Job folders: writing them, and finding the job in a folder or behind a built-in name."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fedward.core.errors import UserError, suggestion
from fedward.core.files import read_text, write_text
from fedward.core.job import STRATEGY_NAMES, Job
from fedward.core.model_file import is_model, model_path, read_card
from fedward.core.settings import read_yaml
from fedward.server.state import Checkpoint
from fedward.tasks import parse_job, task_names
from fedward.tasks.cache import file_digest

JOB_FILE = "job.yaml"
WEIGHTS_FILE = "backbone.safetensors"
START_FILE = "start.safetensors"
CONTROLLER = "fedward.flare.controller.FedwardController"
EXECUTOR = "fedward.flare.executor.FedwardExecutor"
FILTER = "fedward.flare.filter.FedwardPrivacyFilter"
BUILDER = "fedward.flare.kit.builder.FedwardBuilder"
EVALUATE = "evaluate"
TASK_NAME = "fedward"
PROGRESS_TOPIC = "fedward_progress"
SUBMISSION_FILE = "submission.txt"
REFUSAL_FILE = "refused.txt"
# Where the server writes a run, if not in the job's own folder. The machine's owner sets it, never a job.
RUN_FOLDER_VARIABLE = "FEDWARD_RUN_FOLDER"
# Sites wait for their tasks rather than poll, so this pause after each task can be as good as none.
SERVER_OPTIONS = {"server": {"task_request_interval": 0.001}}
CLASSES_FILE = "fedward_classes.py"
CLASSES = '''"""The classes that this job runs. With this folder, the simulator needs no allow list for them."""

from fedward.flare.controller import FedwardController
from fedward.flare.executor import FedwardExecutor

__all__ = ["FedwardController", "FedwardExecutor"]
'''


def built_in_jobs() -> dict[str, tuple[str, str, bool]]:
    """For each name: its task, its strategy, and whether it is private."""
    plain = {f"{task}-{strategy}": (task, strategy, False) for task in task_names() for strategy in STRATEGY_NAMES}
    return plain | {f"{task}-fedavg-dp": (task, "fedavg", True) for task in task_names()}


def default_job(task: str, strategy: str, private: bool) -> Job:
    only_scores = strategy.lower() == EVALUATE
    job = parse_job({"task": task} | ({} if only_scores else {"strategy": strategy}))
    job = job.changed({"quick": job.quick, **job.PRIVATE}) if private else job
    return job.changed({"rounds": 0, "quick": {}}) if only_scores else job


def find_job(
    reference: str | Path | Job,
    changes: Mapping[str, Any] | None = None,
    weights: Path | None = None,
    start: Path | None = None,
) -> tuple[Job, Path | None]:
    """The job in a folder or of a built-in name, and the weights that travel with it: a model's, or a backbone's."""
    job, own = (reference, None) if isinstance(reference, Job) else _look_up(reference)
    if start and weights:
        raise UserError("Give --start or --weights: the model to start from has its backbone in it.")
    if start:
        weights = model_path(start)
        job = job.changed(changes or {}, "--set").continuing(parse_job(read_card(weights).job, weights))
    return job.changed(changes or {}, "--set"), weights or own


def _look_up(reference: str | Path) -> tuple[Job, Path | None]:
    config = Path(reference) / "app" / "config"
    known = built_in_jobs() | {f"{task}-{EVALUATE}": (task, EVALUATE, False) for task in task_names()}
    if (config / JOB_FILE).is_file():
        return read_app(config)
    if str(reference).lower() in known:
        return default_job(*known[str(reference).lower()]), None
    raise UserError(
        f"'{reference}' is neither a built-in job nor a folder with app/config/{JOB_FILE}. "
        + suggestion(Path(reference).name, known)
    )


def read_app(config: Path) -> tuple[Job, Path | None]:
    weights = next((config / name for name in (START_FILE, WEIGHTS_FILE) if (config / name).exists()), None)
    return parse_job(read_yaml(config / JOB_FILE), config / JOB_FILE), weights


def checkpoint_for(config: Path, folder: Path) -> Checkpoint:
    (job, weights), token = read_app(config), config / SUBMISSION_FILE
    submission = read_text(token, 100) if token.exists() else None
    return Checkpoint(
        folder / f"{job.run_name}.safetensors", job, file_digest(weights) if weights else None, submission
    )


def write_job(job: Job, folder: Path, weights: Path | None = None) -> None:
    """For the simulator."""
    export_job(job, folder, weights)
    write_text(folder / "app" / "custom" / CLASSES_FILE, CLASSES)


def export_job(
    job: Job, folder: Path, weights: Path | None = None, with_code: bool = False, min_sites: int = 1
) -> None:
    server = {**SERVER_OPTIONS, "workflows": [{"id": "fedward", "path": CONTROLLER, "args": {}}]}
    client: dict[str, object] = {"executors": [{"tasks": [TASK_NAME], "executor": {"path": EXECUTOR, "args": {}}}]}
    if job.privacy:
        client["task_result_filters"] = [{"tasks": [TASK_NAME], "filters": [{"path": FILTER, "args": {}}]}]
    documents = {
        "meta.json": {"name": job.name, "min_clients": job.quorum or min_sites, "deploy_map": {"app": ["@ALL"]}},
        "app/config/config_fed_server.json": {"format_version": 2, **server},
        "app/config/config_fed_client.json": {"format_version": 2, **client},
    }
    for name, document in documents.items():
        write_text(folder / name, json.dumps(document, indent=2) + "\n")
    write_text(folder / "app" / "config" / JOB_FILE, commented_yaml(job))
    if weights:
        shutil.copyfile(weights, folder / "app" / "config" / (START_FILE if is_model(weights) else WEIGHTS_FILE))
    if with_code:
        package = Path(__file__).parents[1]
        shutil.copytree(package, folder / "app" / "custom" / package.name, ignore=shutil.ignore_patterns("__pycache__"))


def commented_yaml(job: Job) -> str:
    lines = []
    for key, value in job.model_dump(mode="json").items():
        inline = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=2**20).strip()[1:-1]
        lines += [f"# {type(job).model_fields[key].description}", f"{key}: {inline}"]
    return "\n".join(lines) + "\n"

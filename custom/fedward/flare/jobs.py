"""Job folders: writing them, and finding the job in a folder or behind a built-in name."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fedward.core.errors import UserError, suggestion
from fedward.core.files import write_text
from fedward.core.job import STRATEGY_NAMES, Job
from fedward.core.settings import read_yaml
from fedward.tasks import TASKS, parse_job

JOB_FILE = "job.yaml"
WEIGHTS_FILE = "backbone.safetensors"
CONTROLLER = "fedward.flare.controller.FedwardController"
EXECUTOR = "fedward.flare.executor.FedwardExecutor"
TASK_NAME = "fedward"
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


def built_in_jobs() -> dict[str, dict[str, str]]:
    return {f"{task}-{name}": {"task": task, "strategy": name} for task in TASKS for name in STRATEGY_NAMES}


def find_job(reference: str | Path, changes: Mapping[str, Any] | None = None) -> tuple[Job, Path | None]:
    """The job in a folder or of a built-in name, and the backbone weights that travel with it."""
    config, known = Path(reference) / "app" / "config", built_in_jobs()
    if (config / JOB_FILE).is_file():
        job, weights = read_app(config)
    elif str(reference).lower() in known:
        job, weights = parse_job(known[str(reference).lower()]), None
    else:
        raise UserError(
            f"'{reference}' is neither a built-in job nor a folder with app/config/{JOB_FILE}. "
            + suggestion(Path(reference).name, known)
        )
    return job.changed(changes or {}, "--set"), weights


def read_app(config: Path) -> tuple[Job, Path | None]:
    weights = config / WEIGHTS_FILE
    return parse_job(read_yaml(config / JOB_FILE), config / JOB_FILE), weights if weights.exists() else None


def write_job(job: Job, folder: Path, backbone_weights: Path | None = None) -> None:
    server = {**SERVER_OPTIONS, "workflows": [{"id": "fedward", "path": CONTROLLER, "args": {}}]}
    client = {"executors": [{"tasks": [TASK_NAME], "executor": {"path": EXECUTOR, "args": {}}}]}
    documents = {
        "meta.json": {"name": job.name, "min_clients": job.quorum or 1, "deploy_map": {"app": ["@ALL"]}},
        "app/config/config_fed_server.json": {"format_version": 2, **server},
        "app/config/config_fed_client.json": {"format_version": 2, **client},
    }
    for name, document in documents.items():
        write_text(folder / name, json.dumps(document, indent=2) + "\n")
    write_text(folder / "app" / "config" / JOB_FILE, commented_yaml(job))
    write_text(folder / "app" / "custom" / CLASSES_FILE, CLASSES)
    if backbone_weights:
        shutil.copyfile(backbone_weights, folder / "app" / "config" / WEIGHTS_FILE)


def commented_yaml(job: Job) -> str:
    lines = []
    for key, value in job.model_dump(mode="json").items():
        inline = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=2**20).strip()[1:-1]
        lines += [f"# {type(job).model_fields[key].description}", f"{key}: {inline}"]
    return "\n".join(lines) + "\n"

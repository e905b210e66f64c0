"""Job folders: writing them, and finding the job in a folder or behind a built-in name."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from fedward.core.errors import UserError, suggestion
from fedward.core.files import write_json, write_text
from fedward.core.job import STRATEGY_NAMES, Job
from fedward.core.model_file import is_model, model_path, read_card
from fedward.core.settings import read_yaml
from fedward.tasks import parse_job, task_names

JOB_FILE = "job.yaml"
WEIGHTS_FILE = "backbone.safetensors"
START_FILE = "start.safetensors"
CONTROLLER = "fedward.flare.controller.FedwardController"
EXECUTOR = "fedward.flare.executor.FedwardExecutor"
FILTER = "fedward.flare.filter.FedwardPrivacyFilter"
BUILDER = "fedward.flare.kit.builder.FedwardBuilder"
EVALUATE = "evaluate"
TASK_NAME = "fedward"
META_KEY = "fedward"
"""In a job's meta.json: `members`, the federation's sites, and for `submit` the job's `identity`."""
REFUSAL_FILE = "refused.txt"
# Where the server writes a run, if not in the job's own folder. The machine's owner sets it, never a job.
RUN_FOLDER_VARIABLE = "FEDWARD_RUN_FOLDER"
# Sites wait for their tasks rather than poll, so this pause after each task can be as good as none.
SERVER_OPTIONS = {"server": {"task_request_interval": 0.001}}
_EVERYWHERE = {"app": ["@ALL"]}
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
    return job.changed(changes or {}, "--set").require_used_keys("--set"), weights or own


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
    file = config / JOB_FILE
    return parse_job(read_yaml(file), file).require_used_keys(file), weights


def write_job(job: Job, folder: Path, weights: Path | None = None) -> None:
    """Write a job for the simulator, with one app for the server and every site."""
    _write_apps(job, folder, weights, "app")
    write_json(folder / "meta.json", {"name": job.name, "min_clients": job.quorum or 1, "deploy_map": _EVERYWHERE})
    write_text(folder / "app" / "custom" / CLASSES_FILE, CLASSES)


def export_job(
    job: Job,
    folder: Path,
    weights: Path | None = None,
    with_code: bool = False,
    sites: Collection[str] = (),
    about: Mapping[str, object] | None = None,
) -> None:
    """Write a job for provisioned sites.

    Where the job or `sites` names them, only they get it, and the weights go to the server alone.
    """
    sites = sorted(job.sites or sites)
    deploy_map = {"app": ["server"], "site": sites} if sites else _EVERYWHERE
    _write_apps(job, folder, weights, "site" if sites else "app")
    # The Controller holds the quorum, and names who is absent. NVFlare would only leave the job waiting.
    meta = {"name": job.run_name, "min_clients": 1, "deploy_map": deploy_map, META_KEY: about or {}}
    write_json(folder / "meta.json", meta)
    package = Path(__file__).parents[1]
    for app in deploy_map if with_code else ():
        shutil.copytree(package, folder / app / "custom" / package.name, ignore=shutil.ignore_patterns("__pycache__"))


def _write_apps(job: Job, folder: Path, weights: Path | None, site_app: str) -> None:
    server = {**SERVER_OPTIONS, "workflows": [{"id": "fedward", "path": CONTROLLER, "args": {}}]}
    client: dict[str, object] = {"executors": [{"tasks": [TASK_NAME], "executor": {"path": EXECUTOR, "args": {}}}]}
    if job.privacy:
        client["task_result_filters"] = [{"tasks": [TASK_NAME], "filters": [{"path": FILTER, "args": {}}]}]
    config = folder / "app" / "config"
    write_json(config / "config_fed_server.json", {"format_version": 2, **server})
    write_json(folder / site_app / "config" / "config_fed_client.json", {"format_version": 2, **client})
    write_text(config / JOB_FILE, commented_yaml(job))
    if weights:
        shutil.copyfile(weights, config / (START_FILE if is_model(weights) else WEIGHTS_FILE))


def commented_yaml(job: Job) -> str:
    lines = []
    for key, value in job.model_dump(mode="json").items():
        inline = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=2**20).strip()[1:-1]
        lines += [f"# {type(job).model_fields[key].description}", f"{key}: {inline}"]
    return "\n".join(lines) + "\n"

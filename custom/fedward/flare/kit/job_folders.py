"""Clearing away the folder that NVFlare leaves in a site's kit for each job."""

import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path

LOGS = Path("fedward", "job-logs")
LOGS_KEPT = 20
# NVFlare deploys a job some seconds before it starts it, and never starts it if another site refuses.
_SECONDS_TO_START = 3600
_JOB_ID = "????????-????-????-????-????????????"
_EXECUTOR_PREFIX = b'"fedward.flare.executor.'


def clear_finished_jobs(kit: Path, running_jobs: Callable[[], Collection[str]]) -> None:
    """Delete the folders of fedward's finished jobs, but for the latest logs. Other jobs may keep results there."""
    candidates = [folder for folder in kit.glob(_JOB_ID) if _is_fedward_job(folder) and not _is_waiting(folder)]
    running = running_jobs()  # asked last, so that a job that has just started is among them
    for folder in candidates:
        if folder.name not in running:
            _keep_log(folder, kit / LOGS)
            shutil.rmtree(folder)


def _is_fedward_job(folder: Path) -> bool:
    configs = folder.glob("app_*/config/config_fed_client.json")
    return not folder.is_symlink() and any(_EXECUTOR_PREFIX in config.read_bytes() for config in configs)


def _is_waiting(folder: Path) -> bool:
    has_started = (folder / "log.txt").exists()
    return not has_started and time.time() - folder.stat().st_mtime < _SECONDS_TO_START


def _keep_log(folder: Path, logs: Path) -> None:
    if not (folder / "log.txt").exists():
        return
    logs.mkdir(parents=True, exist_ok=True)
    shutil.move(folder / "log.txt", logs / f"{folder.name}.txt")
    oldest_first = sorted(logs.glob(f"{_JOB_ID}.txt"), key=lambda file: file.stat().st_mtime)
    for file in oldest_first[:-LOGS_KEPT]:
        file.unlink()

"""What a simulation keeps in its run folder until it completes, so that the same command resumes it."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedward.core.errors import UserError, some_of
from fedward.core.files import RESUME_FOLDER, require_unused, write_text
from fedward.core.job import Job
from fedward.server.state import Checkpoint


def simulation_checkpoint(out: Path, job: Job, weights: Path | None) -> Checkpoint:
    return Checkpoint(out / RESUME_FOLDER / "checkpoint.safetensors", job, weights, is_simulated=True)


def require_unused_or_unfinished(out: Path) -> None:
    if not (out / RESUME_FOLDER).is_dir():
        require_unused(out)


@contextmanager
def resumable(out: Path, job: Job, weights: Path | None, data: Mapping[str, object]) -> Iterator[Checkpoint]:
    """Claim a run folder for a job and each site's data. Refuse one in which another run is unfinished."""
    folder = out / RESUME_FOLDER
    out.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)  # the sites' state goes here too
    checkpoint = simulation_checkpoint(out, job, weights)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another simulation is running in {out}.") from error
    with lock:
        _require_same_run(checkpoint, folder / "data.json", data, out)
        shutil.rmtree(out / "tensorboard", ignore_errors=True)  # the curves are written again from the first round
        yield checkpoint
        shutil.rmtree(folder)


def _require_same_run(checkpoint: Checkpoint, data_file: Path, data: Mapping[str, object], out: Path) -> None:
    if not checkpoint.path.exists():
        write_text(data_file, json.dumps(data))
        return
    changes = checkpoint.changes()
    if json.loads(data_file.read_bytes()) != data:
        changes.append("set of sites or data")
    if changes:
        raise UserError(
            f"{out} holds an unfinished run that was started with another {some_of(changes)}. "
            "Give the same command to resume it, or name another folder."
        )

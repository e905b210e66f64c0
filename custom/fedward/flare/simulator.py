"""Running a job in NVFlare's simulator, and holding it to an honest outcome."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import write_text
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.core.scratch import scratch_folder
from fedward.flare import job_process
from fedward.flare.jobs import REFUSAL_FILE, RUN_FOLDER_VARIABLE, write_job
from fedward.report.run_folder import METRICS, RunFolder, collect_site_models, read_history
from fedward.server.history import History
from fedward.server.loop import describe_failure
from fedward.server.resuming import resumable
from fedward.site.home import resumable_state
from fedward.site.settings import FILE_NAME, SiteSettings, write_site_settings

LOG_FILE = "simulator.log"
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"out": {"class": "logging.StreamHandler", "formatter": "plain", "stream": "ext://sys.stdout"}},
    "loggers": {"root": {"level": "WARNING", "handlers": ["out"]}, "fedward": {"level": "INFO"}},
}
_OUR_LINE = re.compile(r"\S+ \S+ [A-Z]+ fedward: (.*)")
# The simulator logs one of these when a site's process dies, and then waits for that site for ever.
_DEAD_SITE = re.compile(r"(?:Subprocess died for|Communication error with) client ([\w.-]+)|run_client_thread error")


def check_site_names(names: list[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,62}", name, re.ASCII) or name.lower() in (
            "server",
            "local",
            "startup",
        ):
            raise UserError(
                f"NVFlare cannot call a site '{name}'. Use letters, digits, - and _, and not server, local or startup."
            )


def run_in_simulator(job: Job, settings: SiteSettings, out: Path, weights: Path | None = None) -> History:
    with resumable(out, job, weights, settings.data_by_site):
        for earlier in (METRICS, REFUSAL_FILE):  # an earlier attempt's must not pass for this one's
            (out / earlier).unlink(missing_ok=True)
        try:
            fault = _simulate(job, settings, out, weights)
        except KeyboardInterrupt as interrupt:
            _failed(job, out, describe_failure(interrupt))
            raise
        history = read_history(out)
        if history and history.status == "completed":
            collect_site_models({site: resumable_state(out, site) for site in settings.sites}, history, out)
            return history
        if (out / REFUSAL_FILE).exists():
            raise UserError((out / REFUSAL_FILE).read_text(encoding="utf-8").strip())
        raise RunFailed(f"{_failed(job, out, fault).error} The log is {out / LOG_FILE}.")


def _simulate(job: Job, settings: SiteSettings, out: Path, weights: Path | None) -> str:
    """Run the simulator to its end. Returns what to say if the server has left no outcome."""
    # The simulator splits its own paths at spaces, so it works in a temporary folder, through a link to our Python.
    with scratch_folder() as root:
        write_job(job, root / job.name, weights)
        write_site_settings(root / "workspace" / "local" / FILE_NAME, settings)
        write_text(root / "logging.json", json.dumps(_LOGGING))
        (root / "python").symlink_to(sys.prefix)
        count = str(len(settings.sites))
        command = [str(root / "python" / os.path.relpath(sys.executable, sys.prefix))]
        command += ["-m", job_process.__name__, str(os.getpid())]  # so that it ends even if we are killed
        command += ["nvflare.private.fed.app.simulator.simulator", job.name, "-w", "workspace"]
        command += ["-c", ",".join(settings.sites), "-t", count, "-m", count, "-l", "logging.json"]
        with _running(command, root, {RUN_FOLDER_VARIABLE: str(out.absolute())}) as lines:
            return _relay(lines, out)


def _failed(job: Job, out: Path, fault: str) -> History:
    """The failed run's history. Where the server could not end it, it is ended here."""
    history = read_history(out) or History(run=job.run_name, job=job.model_dump(mode="json"))
    if history.status == "running":
        history.status, history.error = "failed", fault
        RunFolder(out).finished(history, None)
    return history


def _relay(lines: Iterator[str], out: Path) -> str:
    """Keep the simulator's output and pass our own lines on, until it ends or a site dies. Returns which it was."""
    with (out / LOG_FILE).open("a", encoding="utf-8", buffering=1) as file:
        for line in lines:
            file.write(line)
            if ours := _OUR_LINE.match(line):
                log.info("%s", ours[1])
            elif dead := _DEAD_SITE.search(line):
                return f"The process of {dead[1] or 'a site'} died, perhaps for lack of memory."
    return "NVFlare quit."


@contextmanager
def _running(command: list[str], folder: Path, variables: dict[str, str]) -> Iterator[Iterator[str]]:
    """The lines that a command prints. Whatever it started ends with the block."""
    environment = os.environ | variables | {"TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process.stdout or iter(())
        finally:
            parent = psutil.Process(process.pid)
            for started in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    started.kill()

"""Running a job in NVFlare's simulator, and holding it to an honest outcome."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import write_text
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.flare.jobs import RUN_FOLDER_VARIABLE, write_job
from fedward.report.run_folder import RunFolder, collect_site_models, read_history
from fedward.server.history import History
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
    out.mkdir(parents=True, exist_ok=True)
    # The simulator splits its own paths at spaces, so it works in a temporary folder, through a link to our Python.
    with TemporaryDirectory(prefix="fedward-") as temporary:
        root = Path(temporary)
        write_job(job, root / job.name, weights)
        write_site_settings(root / "workspace" / "local" / FILE_NAME, settings)
        write_text(root / "logging.json", json.dumps(_LOGGING))
        (root / "python").symlink_to(sys.prefix)
        count = str(len(settings.sites))
        command = [str(root / "python" / os.path.relpath(sys.executable, sys.prefix))]
        command += ["-m", "nvflare.private.fed.app.simulator.simulator", job.name, "-w", "workspace"]
        command += ["-c", ",".join(settings.sites), "-t", count, "-m", count, "-l", "logging.json"]
        with _running(command, root, {RUN_FOLDER_VARIABLE: str(out.absolute())}) as lines:
            dead_site = _relay(lines, out)
        history = read_history(out)
        if history and history.status == "completed":
            collect_site_models({site: root / "workspace" / site / "fedward" for site in settings.sites}, history, out)
            return history
    if history is None or history.status == "running":
        history = history or History(run=job.run_name, job=job.model_dump(mode="json"))
        history.status = "failed"
        history.error = (
            f"The process of {dead_site} died, perhaps for lack of memory." if dead_site else "NVFlare quit."
        )
        RunFolder(out).finished(history, None)
    raise RunFailed(f"{history.error} The log is {out / LOG_FILE}.")


def _relay(lines: Iterator[str], out: Path) -> str | None:
    """Keep the simulator's output and pass our own lines on, until it ends or a site dies. Returns that site."""
    with (out / LOG_FILE).open("w", encoding="utf-8", buffering=1) as file:
        for line in lines:
            file.write(line)
            if ours := _OUR_LINE.match(line):
                log.info("%s", ours[1])
            elif dead := _DEAD_SITE.search(line):
                return dead[1] or "a site"
    return None


@contextmanager
def _running(command: list[str], folder: Path, variables: dict[str, str]) -> Iterator[Iterator[str]]:
    """The lines that a command prints. Whatever it started ends with the block."""
    environment = os.environ | variables | {"TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process.stdout or iter(())
        finally:
            parent = psutil.Process(process.pid)
            for started in [*parent.children(recursive=True), parent]:
                with suppress(psutil.NoSuchProcess):
                    started.kill()

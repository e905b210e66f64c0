"""A whole provisioned federation on this machine: a server and three sites, over mutual TLS."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import require_unused, write_text
from fedward.core.progress import log

SERVER, LEAD = "localhost", "lead@example.org"
SITES = ("site-1", "site-2", "site-3")
PROCESSES = "processes.json"
_SECONDS_TO_CONNECT = 120


def project(port: int, sites: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A server named localhost listens on loopback only."""
    participants = [
        {"name": SERVER, "type": "server", "org": "lead", "fed_learn_port": port},
        {"name": LEAD, "type": "admin", "org": "lead", "role": "project_admin"},
        *({"name": name, "type": "client", "org": name.replace("-", "_"), **own} for name, own in sites.items()),
    ]
    return {"api_version": 3, "name": "fedward_poc", "participants": participants}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def up(folder: Path, port: int | None = None) -> Path:
    """Starts whatever is not running, after making the data and the kits if need be. Returns the lead's kit."""
    if not (folder / PROCESSES).exists():
        require_unused(folder)
        _create(folder, port or free_port())
    try:
        start_all(folder, SITES)
    except RunFailed:
        down(folder)
        raise
    return folder / "kits" / LEAD


def start_all(folder: Path, sites: Sequence[str]) -> None:
    """Starts the server and these sites from the folder's kits, unless they run, and waits until all are connected."""
    if not (folder / PROCESSES).exists():
        write_text(folder / PROCESSES, "{}")
    for name in (SERVER, *sites):
        if not running(folder, name):
            start(folder, name)
    _wait_for_sites(folder, set(sites))


def _create(folder: Path, port: int) -> None:
    from fedward.flare.kit.provisioning import provision
    from fedward.site.hardware import share_of_cores
    from fedward.tasks import TASKS
    from fedward.tasks.synthetic import write_sites

    tasks = []
    for task in TASKS:
        try:
            write_sites(task, folder / "data" / task, len(SITES))
            tasks.append(task)
        except UserError as error:
            log.warning("%s", error)
    threads = share_of_cores(len(SITES))
    settings = {
        site: {"data": {task: f"../../../data/{task}/{site}" for task in tasks}, "threads": threads} for site in SITES
    }
    provision(project(port, {site: {"fedward": own} for site, own in settings.items()}), folder / "kits")


def start(folder: Path, name: str) -> None:
    kit = (folder / "kits" / name).absolute()
    # A kit's script runs whichever python3 comes first.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    with (folder / f"{name}.log").open("a") as output:
        command = ["bash", str(kit / "startup" / "sub_start.sh"), "--once"]
        process = psutil.Popen(
            command,
            cwd=kit,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    write_text(folder / PROCESSES, json.dumps(_started(folder) | {name: [process.pid, process.create_time()]}))


def _started(folder: Path) -> dict[str, list[float]]:
    if not (folder / PROCESSES).exists():
        raise UserError(f"There is no federation in {folder}. Start one with: fedward poc up {folder}")
    return json.loads((folder / PROCESSES).read_text())


def running(folder: Path, name: str) -> psutil.Process | None:
    """The process that we started, if it lives. Its start time tells it from a later one with the same id."""
    pid, created = _started(folder).get(name, (None, 0))
    with suppress(psutil.Error):
        if pid and abs((process := psutil.Process(int(pid))).create_time() - created) < 2:
            return process if process.status() != psutil.STATUS_ZOMBIE else None
    return None


def _wait_for_sites(folder: Path, sites: set[str]) -> None:
    from fedward.flare.kit.admin import Admin

    gives_up = time.monotonic() + _SECONDS_TO_CONNECT
    with closing(Admin(folder / "kits" / LEAD)) as admin:
        while time.monotonic() < gives_up and all(running(folder, name) for name in (SERVER, *sites)):
            with suppress(UserError):
                admin.connect()
                if sites <= admin.live_sites():
                    return
                admin.close()
            time.sleep(1)
    raise RunFailed(f"The federation did not come up. See the logs in {folder}.")


def status(folder: Path) -> dict[str, int | None]:
    return {name: process.pid if (process := running(folder, name)) else None for name in _started(folder)}


def down(folder: Path) -> int:
    """Ends what `up` started, with the jobs that those started, and returns how many processes that was."""
    parents = [process for name in _started(folder) if (process := running(folder, name))]
    processes = [*parents, *(child for parent in parents for child in parent.children(recursive=True))]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()  # all that must last is written atomically
    psutil.wait_procs(parents, timeout=2)
    return len(processes)

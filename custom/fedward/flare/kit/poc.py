"""A whole provisioned federation on this machine: a server and three sites, over mutual TLS."""

import json
import os
import shlex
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
from fedward.flare.kit import release
from fedward.flare.kit.certificates import first_notice, kit_certificates
from fedward.flare.kit.handshake import server_of

SERVER, LEAD = "localhost", "lead@example.org"
SITES = ("site-1", "site-2", "site-3")
PROCESSES = "processes.json"
_SECONDS_TO_CONNECT = 120
# A copy of the folder may give the data a slightly later time than the kits.
_SECONDS_TO_COPY = 10


def project(port: int, sites: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A server named localhost listens on loopback only."""
    participants = [
        {"name": SERVER, "type": "server", "org": "lead", "fed_learn_port": port},
        {"name": LEAD, "type": "admin", "org": "lead", "role": "project_admin"},
        *({"name": name, "type": "client", "org": name.replace("-", "_"), **keys} for name, keys in sites.items()),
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
    else:
        refresh(folder)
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
    sites = {}
    for site in SITES:
        data = {task: f"../../../data/{task}/{site}" for task in tasks}
        sites[site] = {"fedward": {"data": data, "threads": threads, "policy": {"allow_without_privacy": True}}}
    provision(project(port, sites), folder / "kits")


def refresh(folder: Path) -> None:
    """Bring the kits of an earlier release up to date, and renew certificates in their last month."""
    kits = folder / "kits"
    is_outdated = release.is_from_earlier_release(kits / SERVER)
    expiring = [name for name in (SERVER, LEAD, *SITES) if first_notice(kit_certificates(kits / name))]
    if not (is_outdated or expiring):
        return
    from fedward.flare.kit.provisioning import provision

    for site in SITES if is_outdated else ():
        _open_if_synthetic(folder, site)
    port = server_of(kits / LEAD).port
    provision(project(port, {site: {} for site in SITES}), kits, expiring)
    if any(status(folder).values()):
        log.info("The kits have a new startup/, so the federation restarts.")
        down(folder)


def _open_if_synthetic(folder: Path, site: str) -> None:
    from fedward.flare.kit.opening import allow_without_privacy
    from fedward.site.settings import FILE_NAME, read_site_settings

    local = folder / "kits" / site / "local"
    settings = read_site_settings(local / FILE_NAME)
    if not settings.policy.is_closed:
        return
    made = (local / "privacy.json").stat().st_mtime + _SECONDS_TO_COPY
    is_synthetic = all(_is_synthetic(folder, site, task, source, made) for task, source in settings.data.items())
    if not (settings.data and is_synthetic and allow_without_privacy(local / FILE_NAME)):
        log.warning(
            "%s stays closed, as its data or policy is not what `poc up` wrote. To see how to open it, run: "
            "fedward site check %s",
            site,
            shlex.quote(str(local.parent)),
        )


def _is_synthetic(folder: Path, site: str, task: str, source: str | dict[str, Any], made: float) -> bool:
    """Tell whether a source is the site's synthetic folder, with nothing linked or put into it since it was `made`."""
    synthetic = folder.resolve() / "data" / task / site
    path = source.get("path", "") if isinstance(source, dict) else source
    if (folder / "kits" / site / "local" / path).resolve() != synthetic or not synthetic.is_dir():
        return False
    entries = [synthetic, *synthetic.rglob("*")]
    return not any(entry.is_symlink() or entry.stat().st_mtime > made for entry in entries)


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

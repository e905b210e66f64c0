"""Running NVFlare's site or server process, with what it lacks: a clean stop, expiry notices and housekeeping.

A kit's `sub_start.sh` runs this in place of NVFlare's module, with the same arguments. It lives in the package rather
than in the kit, so that an upgrade reaches it. It must not import torch: it runs for months beside the jobs.
"""

import logging
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

import psutil
from filelock import FileLock, Timeout
from nvflare.apis.fl_constant import FLContextKey
from nvflare.app_common.job_launcher import client_process_launcher, server_process_launcher
from nvflare.fuel.f3.mpm import MainProcessMonitor
from nvflare.private.fed.app.client import client_train
from nvflare.private.fed.app.server import server_train
from nvflare.private.fed.app.utils import version_check
from nvflare.utils.job_launcher_utils import get_client_job_args, get_server_job_args

from fedward.core.errors import UserError
from fedward.core.progress import log
from fedward.flare import job_process
from fedward.flare.audit_log import outlast_a_full_disk
from fedward.flare.kit.expiry_watch import ExpiryWatch
from fedward.flare.kit.job_folders import clear_finished_jobs
from fedward.flare.kit.quiet_polls import quiet_polls
from fedward.flare.kit.site_deaths import note_deaths

# How long a finished job stays RUNNING for a site that has died. NVFlare's default is 900.
_SECONDS_FOR_OUTCOMES = 10
_SECONDS_TO_LOG_OUT = 3
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_CLEARINGS = 2


class Daemon:
    """What a site and the server have in common. `stop_fl.sh` reads the `pid` file and writes the `stop` file."""

    def __init__(self, kit: Path) -> None:
        self.kit = kit
        self.watch = ExpiryWatch(kit)
        self._pid_file = kit / "fedward" / "pid"
        self._stop_file = kit / "fedward" / "stop"
        self._lock = FileLock(kit / "fedward" / "pid.lock", timeout=0)
        self._signalled = False

    def run(self, program: Any, arguments: Namespace) -> int:
        """Run NVFlare's `program` until it ends, or until a stop is asked for."""
        self._claim_kit()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        Thread(target=self._stop_when_asked, daemon=True).start()
        Thread(target=self._watch_certificates, daemon=True).start()
        try:
            return MainProcessMonitor.run(main_func=program.main, run_dir=arguments.workspace, args=arguments)
        finally:
            self._pid_file.unlink(missing_ok=True)

    def stop(self) -> None:
        """End the jobs' processes. All that must last is written atomically, and a run resumes from its checkpoint."""
        jobs = psutil.Process().children(recursive=True)
        for process in jobs:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(jobs, timeout=1)

    def _claim_kit(self) -> None:
        try:
            self._lock.acquire()
        except Timeout as error:
            raise UserError(f"{self.kit} is running already. To stop it, run its startup/stop_fl.sh.") from error
        self._stop_file.unlink(missing_ok=True)
        self._pid_file.write_text(f"{os.getpid()}\n")

    def _note_signal(self, *_: object) -> None:
        self._signalled = True

    def _stop_when_asked(self) -> NoReturn:
        while not (self._signalled or self._stop_file.exists()):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            self.stop()
            log.info("Stopped.")
            self._stop_file.unlink(missing_ok=True)
            self._pid_file.unlink(missing_ok=True)
        finally:
            os._exit(0)  # NVFlare's main thread may be in a loop that nothing interrupts

    def _watch_certificates(self) -> None:
        while not any(isinstance(handler, logging.FileHandler) for handler in logging.root.handlers):
            time.sleep(_SECONDS_BETWEEN_LOOKS)  # until NVFlare has opened the kit's log
        self.watch.run()


class SiteDaemon(Daemon):
    def __init__(self, kit: Path) -> None:
        super().__init__(kit)
        self._client: Any = None
        self._create_admin_agent = client_train.create_admin_agent
        client_train.create_admin_agent = self._on_registered
        for certificate in self.watch.certificates:
            certificate.require_valid()

    def stop(self) -> None:
        """Leave the federation too, so that the server sends no more jobs here."""
        if self._client:
            # Otherwise NVFlare reports the jobs' end as a failure, which aborts them at every site.
            self._client.communicator.heartbeat_done = True
        super().stop()
        if self._client:
            logout = Thread(target=self._client.close, daemon=True)
            logout.start()
            logout.join(_SECONDS_TO_LOG_OUT)

    def _on_registered(self, processors: Any, client: Any, engine: Any) -> Any:
        self._client = client
        Thread(target=self._clear_job_folders, args=(engine,), daemon=True).start()
        return self._create_admin_agent(processors, client, engine)

    def _clear_job_folders(self, engine: Any) -> NoReturn:
        reported: set[str] = set()
        while True:
            try:
                clear_finished_jobs(self.kit, engine.get_all_job_ids)
            except OSError as error:
                if str(error) not in reported:
                    log.warning("Cannot clear a finished job's folder (%s). Delete it by hand.", error)
                reported.add(str(error))
            time.sleep(_SECONDS_BETWEEN_CLEARINGS)


def _job_command(fl_ctx: Any, names: Sequence[str]) -> str:
    return job_process.command(fl_ctx.get_prop(FLContextKey.JOB_PROCESS_ARGS), names)


def _run_site() -> int:
    arguments = client_train.parse_arguments()
    client_process_launcher.generate_client_command = lambda fl_ctx: _job_command(fl_ctx, get_client_job_args())
    return SiteDaemon(Path(arguments.workspace).absolute()).run(client_train, arguments)


def _run_server() -> int:
    """Start even with an expired certificate: only by seeing it can sites and leads name the cause."""
    arguments = server_train.parse_arguments()
    kit = Path(arguments.workspace).absolute()
    note_deaths(kit)
    quiet_polls(kit)
    os.environ.setdefault("NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT", str(_SECONDS_FOR_OUTCOMES))
    server_process_launcher.generate_server_command = lambda fl_ctx: _job_command(fl_ctx, get_server_job_args())
    return Daemon(kit).run(server_train, arguments)


if __name__ == "__main__":
    version_check()
    outlast_a_full_disk()
    try:
        sys.exit(_run_server() if "fed_server.json" in sys.argv else _run_site())
    except UserError as error:
        sys.exit(f"Error: {error}")

"""Noting whose process ended a job. NVFlare aborts the job for everyone, and names the site only in its own log."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvflare.fuel.common.exit_codes import ProcessExitCode
from nvflare.private.defs import CellMessageHeaderKeys, JobFailureMsgKey
from nvflare.private.fed.server.fed_server import FederatedServer

_FILE_NAME = "died.txt"
_DEATHS = (ProcessExitCode.CONFIG_ERROR, ProcessExitCode.EXCEPTION, ProcessExitCode.INFRASTRUCTURE_ERROR)


def note_deaths(kit: Path) -> None:
    """Have the server write the name of a site whose process dies into the job's folder, which the lead downloads."""
    handle: Callable[[Any, Any], Any] = FederatedServer.process_job_failure

    def note_and_handle(server: Any, report: Any) -> Any:
        site = server.client_manager.clients.get(report.get_header(CellMessageHeaderKeys.TOKEN))
        outcome = report.payload if isinstance(report.payload, dict) else {}
        job_id = str(outcome.get(JobFailureMsgKey.JOB_ID))
        is_awaited = site and server.engine.job_runner.is_client_outcome_pending(job_id, site.name)
        if is_awaited and outcome.get(JobFailureMsgKey.CODE) in _DEATHS:
            with suppress(OSError):
                (kit / job_id / _FILE_NAME).write_text(site.name, encoding="utf-8")
        return handle(server, report)

    FederatedServer.process_job_failure = note_and_handle


def site_that_died(results: Path) -> str | None:
    file = results / _FILE_NAME
    return file.read_text(encoding="utf-8") if file.exists() else None

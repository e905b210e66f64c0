"""Following one NVFlare job to its end, and downloading what it wrote."""

import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvflare.fuel.flare_api.flare_api import Session

from fedward.core.errors import RunFailed, is_disk_full, some_of
from fedward.core.progress import log
from fedward.flare.kit.admin import Admin
from fedward.flare.progress_feed import PROGRESS_TOPIC
from fedward.server.loop import FULL_DISK

MOST_RETURNS_OF_A_SITE = 10
SECONDS_BETWEEN_POLLS = 1
_POLLS_WITHOUT_A_PROCESS = {"RUNNING": 15, "DISPATCHED": 600}
_POLLS_TO_FINISH = 90


@dataclass
class Ending:
    """How a job ended, as far as could be seen from outside."""

    meta: dict[str, Any]
    fault: str | None = None
    """Why we ended it or gave up on it, in which case another attempt may help."""
    error: str | None = None
    """Its last word, if that was a failure."""

    @property
    def has_results(self) -> bool:
        return self.meta["status"].startswith("FINISHED")


class Follower:
    """Shows the progress of a run's jobs, one after another."""

    def __init__(self, admin: Admin) -> None:
        self.admin = admin
        self.rounds = 0
        self._last_line = 0.0
        self._returns: Counter[str] = Counter()

    def follow(self, job_id: str) -> Ending:
        ending, is_over, polls_without_process = Ending({}), False, 0
        while True:
            ending.meta = self.admin.call(lambda session: session.get_job_meta(job_id))
            if ending.has_results:
                return ending
            if self.admin.has_process(job_id):
                polls_without_process = 0
                is_over = is_over or self._show_progress(job_id, ending)
            elif ending.meta["status"] != "SUBMITTED":
                polls_without_process += 1
            overdue = polls_without_process - _POLLS_WITHOUT_A_PROCESS.get(ending.meta["status"], 0)
            if overdue == 1:
                # The server waits for a dead site's word, and an abort ends that. Or it has restarted and lost the job.
                if not self.admin.call(lambda session: _abort(session, job_id)):
                    ending.fault = "The server restarted."
                    return ending
                ending.fault = ending.fault or "The job ended early."
            elif overdue > _POLLS_TO_FINISH:
                raise RunFailed("The server cannot finish the job. Check whether its disk is full, and see its log.")
            time.sleep(SECONDS_BETWEEN_POLLS)

    def _show_progress(self, job_id: str, ending: Ending) -> bool:
        """Show what is new, and end the job if a lost site is back. Returns whether it has no more to say."""
        progress = self.admin.ask_job(job_id, PROGRESS_TOPIC)
        for moment, line in progress.get("lines", []):
            if moment > self._last_line:
                log.info("%s", line)
                self._last_line = moment
        self.rounds = max(self.rounds, progress.get("rounds", 0))
        if progress.get("ended"):
            ending.error = progress["error"]
            if ending.error == FULL_DISK:  # the server cannot so much as mark the job as finished
                raise RunFailed(FULL_DISK)
            return True
        if back := self._returned(progress.get("missing", []), job_id):
            ending.fault = f"{some_of(back)} is back."
            self.admin.call(lambda session: _abort(session, job_id))
        return bool(back)

    def _returned(self, missing: list[str], job_id: str) -> list[str]:
        """Lost sites that answer again, and so have restarted without this job."""
        live = self.admin.live_sites() if missing else set()
        asked = [site for site in missing if site in live and self._returns[site] < MOST_RETURNS_OF_A_SITE]
        rows = (self.admin.call(lambda session: session.get_client_job_status(asked)) if asked else None) or []
        answering = {row["client_name"] for row in rows if row.get("status") != "no_reply"}
        back = sorted(answering - {row["client_name"] for row in rows if row.get("job_id") == job_id})
        self._returns.update(back)
        return back


def download(admin: Admin, job_id: str, folder: Path) -> Path | None:
    """Fetch a finished job's results into `folder`. There are none where the server could not pack them."""
    for _ in range(5):
        location = admin.call(lambda session: _try_download(session, job_id, folder))
        if location and (results := Path(location, "workspace")).is_dir() and any(results.iterdir()):
            return results
        shutil.rmtree(folder / job_id, ignore_errors=True)
        time.sleep(2)
    return None


def _try_download(session: Session, job_id: str, folder: Path) -> str | None:
    session.get_system_info()  # raises if the connection is the trouble
    try:
        return session.download_job_result(job_id, str(folder))
    except Exception as error:  # NVFlare's errors share no base class
        if is_disk_full(error):
            raise
        return None


def _abort(session: Session, job_id: str) -> bool:
    """Whether the server still knew the job."""
    session.get_system_info()
    with suppress(Exception):
        session.abort_job(job_id)
        return True
    return False

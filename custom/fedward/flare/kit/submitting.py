"""Submitting a job to a real federation, and seeing it through faults to its download."""

import shutil
import time
import uuid
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nvflare.fuel.flare_api.flare_api import Session

from fedward.core.errors import RunFailed, UserError, some_of
from fedward.core.files import write_text
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.flare.jobs import PROGRESS_TOPIC, REFUSAL_FILE, SUBMISSION_FILE, export_job
from fedward.flare.kit.admin import Admin
from fedward.report.run_folder import OUTPUTS, read_history
from fedward.server.history import History

MOST_ATTEMPTS_WITHOUT_PROGRESS = 5
MOST_RETURNS_OF_A_SITE = 10
SECONDS_FOR_SITES_TO_RETURN = 90
_SECONDS_BETWEEN_POLLS = 1
_NO_SITE = "No site is connected. Each site's admin can run `fedward site check`."


def submit(job: Job, weights: Path | None, kit: Path, out: Path, with_code: bool = False) -> History:
    with closing(Admin(kit)) as admin, TemporaryDirectory(prefix="fedward-") as temporary:
        admin.connect()
        folder = Path(temporary, job.name)
        export_job(job, folder, weights, with_code)
        write_text(folder / "app" / "config" / SUBMISSION_FILE, uuid.uuid4().hex)
        return _Submission(admin, folder, out).see_through()


def connected_sites(kit: Path) -> list[str]:
    with closing(Admin(kit)) as admin:
        admin.connect()
        if not (sites := sorted(admin.live_sites())):
            raise UserError(_NO_SITE)
        return sites


class _Submission:
    def __init__(self, admin: Admin, folder: Path, out: Path) -> None:
        self.admin, self.folder, self.out = admin, folder, out
        self.sites: set[str] = set()
        self.rounds, self.last_line = 0, 0.0
        self.returns: Counter[str] = Counter()

    def see_through(self) -> History:
        fruitless = 0
        while True:
            before = self.rounds
            self._wait_for_sites()
            job_id = self.admin.call(lambda session: session.submit_job(str(self.folder)))
            log.info("Submitted as job %s. If this command is interrupted, the job goes on.", job_id)
            fault = self._follow(job_id)
            if isinstance(fault, History):
                return fault
            fruitless = 0 if self.rounds > before else fruitless + 1
            if fruitless >= MOST_ATTEMPTS_WITHOUT_PROGRESS:
                raise RunFailed(f"{fault} {fruitless} attempts made no progress. Submit again later to resume.")
            log.info("%s Resubmitting to resume.", fault)

    def _wait_for_sites(self) -> None:
        """A site that connects after a job has started never joins it."""
        gives_up = time.monotonic() + SECONDS_FOR_SITES_TO_RETURN
        while not ((live := self.admin.live_sites()) and self.sites <= live) and time.monotonic() < gives_up:
            time.sleep(_SECONDS_BETWEEN_POLLS)
        if not (live or self.sites):
            raise UserError(_NO_SITE)
        log.info("Connected sites: %s", ", ".join(sorted(live)) or "none")
        self.sites |= live

    def _follow(self, job_id: str) -> History | str:
        """The completed run, or why it needs another attempt."""
        fault, orphaned, refusals_shown = None, 0, False
        while True:
            meta = self.admin.call(lambda session: session.get_job_meta(job_id))
            if not refusals_shown and meta.get("job_deploy_detail"):
                refusals_shown = True
                for refusal in _refusals(meta):
                    log.warning("Refused by %s", refusal)
            if meta["status"].startswith("FINISHED"):
                return self._collect(job_id, meta, fault)
            running = any(own.job_id == job_id for own in self.admin.call(Session.get_system_info).job_info)
            # After a restart the server calls the job RUNNING for ever, and has no process for it.
            orphaned = orphaned + 1 if meta["status"] != "SUBMITTED" and not running else 0
            if orphaned > (15 if meta["status"] == "RUNNING" else 600):
                return "The server restarted."
            if running and not fault and (back := self._returned(self._progress(job_id), job_id)):
                fault = f"{some_of(back)} is back."
                self.admin.call(lambda session: _abort(session, job_id))
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def _progress(self, job_id: str) -> list[str]:
        """Shows what is new, and returns the sites that the run has lost."""
        progress = self.admin.ask_job(job_id, PROGRESS_TOPIC)
        for moment, line in progress.get("lines", []):
            if moment > self.last_line:
                log.info("%s", line)
                self.last_line = moment
        self.rounds = max(self.rounds, progress.get("rounds", 0))
        return progress.get("missing", [])

    def _returned(self, missing: list[str], job_id: str) -> list[str]:
        """Lost sites that answer again, and so have restarted without this job."""
        live = self.admin.live_sites() if missing else set()
        asked = [site for site in missing if site in live and self.returns[site] < MOST_RETURNS_OF_A_SITE]
        rows = self.admin.call(lambda session: session.get_client_job_status(asked)) if asked else []
        answering = {row["client_name"] for row in rows or [] if row.get("status") != "no_reply"}
        back = sorted(answering - {row["client_name"] for row in rows or [] if row.get("job_id") == job_id})
        self.returns.update(back)
        return back

    def _collect(self, job_id: str, meta: dict[str, Any], fault: str | None) -> History | str:
        if meta["status"] in ("FINISHED:FAILED_TO_RUN", "FINISHED:CAN_NOT_SCHEDULE"):
            if refusals := [own for own in _refusals(meta) if "no reply" not in own.lower()]:
                raise RunFailed(f"The job was refused by {'; '.join(refusals)}.")
            return "The job could not start."
        results = self._download(job_id)
        history = read_history(results) if results else None
        if history and results:
            self.rounds = max(self.rounds, len(history.rounds))
            _copy_outputs(results, self.out)
        if results and (results / REFUSAL_FILE).exists():
            raise UserError((results / REFUSAL_FILE).read_text().strip())
        if history and history.status == "completed":
            return history
        if history and history.status == "failed" and not history.resumable:
            raise RunFailed(f"{history.error} Its checkpoint is kept, and the report is in {self.out}.")
        if meta["status"] == "FINISHED:ABORTED" and not fault:
            raise RunFailed("An admin aborted the job. Submit it again to resume.")
        return fault or (history and history.error) or "The job ended early."

    def _download(self, job_id: str) -> Path | None:
        """The server packs a job's results some seconds after it reports the job as finished."""
        for _ in range(30):
            location = self.admin.call(lambda session: _try_download(session, job_id, self.folder.parent))
            if location and (results := Path(location, "workspace")).is_dir() and any(results.iterdir()):
                return results
            shutil.rmtree(self.folder.parent / job_id, ignore_errors=True)
            time.sleep(2)
        return None


def _try_download(session: Session, job_id: str, folder: Path) -> str | None:
    session.get_system_info()  # raises if the connection is the trouble
    with suppress(Exception):
        return session.download_job_result(job_id, str(folder))
    return None


def _abort(session: Session, job_id: str) -> None:
    with suppress(Exception):  # it may have ended by itself
        session.abort_job(job_id)


def _refusals(meta: dict[str, Any]) -> list[str]:
    details = [own for own in meta.get("job_deploy_detail") or [] if not own.endswith(": OK")]
    return [own.replace("BYOC not permitted", "it does not accept bundled code") for own in details]


def _copy_outputs(results: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(out / "tensorboard", ignore_errors=True)  # an earlier attempt's, which this one repeats
    for name in OUTPUTS:
        if (results / name).exists():
            shutil.move(results / name, out / name)

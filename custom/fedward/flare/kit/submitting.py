"""Submitting a job to a real federation, and seeing it through faults to its download."""

import shutil
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from fedward.core.errors import RunFailed, UserError, suggestion
from fedward.core.files import require_unused, write_text
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.core.scratch import scratch_folder
from fedward.flare.jobs import META_KEY, REFUSAL_FILE, export_job
from fedward.flare.kit.admin import Admin
from fedward.flare.kit.following import SECONDS_BETWEEN_POLLS, Ending, Follower, download
from fedward.flare.kit.site_deaths import site_that_died
from fedward.flare.membership import deploy_refusals
from fedward.report.run_folder import OUTPUTS, read_history
from fedward.server.attendance import NOT_CONNECTED
from fedward.server.history import History
from fedward.server.loop import already_completed
from fedward.tasks.cache import digest, file_digest

MOST_ATTEMPTS_WITHOUT_PROGRESS = 5
SECONDS_FOR_SITES_TO_RETURN = 90
IDENTITY_FILE = ".identity"
"""In the folder of a run's results: which job, on which federation, they came from."""
_NO_SITE = "No site is connected. Each site's admin can run `fedward site check`."


def submit(job: Job, weights: Path | None, kit: Path, out: Path, with_code: bool = False) -> History:
    """Run a job, or else attach to its run, resume it or download it."""
    with closing(Admin(kit)) as admin, scratch_folder() as scratch:
        return _Submission(admin, job, weights, with_code, scratch, out).see_through()


def connected_sites(kit: Path) -> tuple[list[str], dict[str, str]]:
    """The sites that are connected, and the federation's others, each with the cause of its absence."""
    with closing(Admin(kit)) as admin:
        admin.connect()
        if not (sites := sorted(admin.live_sites())):
            raise UserError(_NO_SITE)
        return sites, dict.fromkeys(sorted(admin.members() - set(sites)), NOT_CONNECTED)


class _Submission:
    def __init__(self, admin: Admin, job: Job, weights: Path | None, with_code: bool, scratch: Path, out: Path) -> None:
        self.admin, self.job, self.weights, self.with_code = admin, job, weights, with_code
        self.scratch, self.out = scratch, out
        self.identity = digest([job.identity, weights and file_digest(weights), admin.federation_id])
        self.follower = Follower(admin)
        self.sites: set[str] = set()
        """Those that earlier attempts went to."""

    def see_through(self) -> History:
        if history := self._downloaded_before():
            log.info("%s", already_completed(self.job))
            return history
        self.admin.connect()
        earlier = self._earlier_job()
        if earlier and earlier["status"].startswith("FINISHED"):
            if history := self._completed(earlier["job_id"]):
                log.info("%s", already_completed(self.job))
                return history
            earlier = None
        elif earlier:
            log.info("The run '%s' is under way as job %s. Attaching to it.", self.job.run_name, earlier["job_id"])
            self.sites = set(earlier["deploy_map"]["site"])
        return self._attempt_until_done(earlier["job_id"] if earlier else None)

    def _downloaded_before(self) -> History | None:
        """The results, if `out` has them already. It may also hold a failed attempt's, but nothing else."""
        marker = self.out / IDENTITY_FILE
        if not (marker.is_file() and marker.read_text() == self.identity):
            require_unused(self.out)
            return None
        history = read_history(self.out)
        return history if history and history.status == "completed" else None

    def _earlier_job(self) -> dict[str, Any] | None:
        """This lead's latest job for the same run."""
        name = self.job.run_name
        listed = self.admin.call(lambda session: session.list_jobs(detailed=True, reverse=True, name_prefix=name))
        jobs = [meta for meta in listed if meta["name"] == name and "identity" in meta.get(META_KEY, {})]
        for meta in jobs:
            if meta[META_KEY]["identity"] != self.identity and self._is_under_way(meta):
                raise UserError(
                    f"Another job is running '{name}', as {meta['job_id']}. Abort it, or set `run` to a new name."
                )
        ours = [meta for meta in jobs if meta["submitter_name"] == self.admin.name]
        latest = next(filter(self._is_under_way, ours), ours[0] if ours else None)
        return latest if latest and latest[META_KEY]["identity"] == self.identity else None

    def _is_under_way(self, meta: dict[str, Any]) -> bool:
        return not meta["status"].startswith("FINISHED") and self.admin.has_process(meta["job_id"])

    def _completed(self, job_id: str) -> History | None:
        results = download(self.admin, job_id, self.scratch)
        history = read_history(results) if results else None
        if not (results and history and history.status == "completed"):
            return None
        self._keep(results)
        return history

    def _attempt_until_done(self, job_id: str | None) -> History:
        fruitless = 0
        while True:
            before = self.follower.rounds
            job_id = job_id or self._submit()
            outcome = self._collect(job_id, self.follower.follow(job_id))
            if isinstance(outcome, History):
                return outcome
            job_id, fruitless = None, 0 if self.follower.rounds > before else fruitless + 1
            if fruitless >= MOST_ATTEMPTS_WITHOUT_PROGRESS:
                raise RunFailed(f"{outcome} {fruitless} attempts made no progress. Submit again later to resume.")
            log.info("%s Resubmitting to resume.", outcome)

    def _submit(self) -> str:
        members = self.admin.members()
        for site in self.job.sites or ():
            if site not in members and self.admin.lists_members:
                raise UserError(f"The job's sites include '{site}', which is no member. {suggestion(site, members)}")
        self._wait_for_sites()
        folder = self.scratch / self.job.name
        shutil.rmtree(folder, ignore_errors=True)
        about = {"identity": self.identity, "members": sorted(members | self.sites)}
        if not self.admin.lists_members and len(about["members"]) == 1:
            about["members"] = []  # for all that an older kit knows, there are more
        export_job(self.job, folder, self.weights, self.with_code, self.sites, about)
        job_id = self.admin.call(lambda session: session.submit_job(str(folder)))
        log.info(
            "Submitted as job %s. If this command is interrupted, the job goes on; give it again to attach.", job_id
        )
        return job_id

    def _wait_for_sites(self) -> None:
        """A site that connects after a job has started never joins it."""
        gives_up = time.monotonic() + SECONDS_FOR_SITES_TO_RETURN
        while not ((live := self._live_sites()) and self.sites <= live) and time.monotonic() < gives_up:
            time.sleep(SECONDS_BETWEEN_POLLS)
        if not (live or self.sites):
            named = f"The job's sites are not connected: {', '.join(self.job.sites or ())}."
            raise UserError(named if self.job.sites else _NO_SITE)
        log.info("Connected sites: %s", ", ".join(sorted(live)) or "none")
        self.sites |= live

    def _live_sites(self) -> set[str]:
        live = self.admin.live_sites()
        return live & set(self.job.sites or live)

    def _collect(self, job_id: str, ending: Ending) -> History | str:
        """The completed run, or why it needs another attempt."""
        status = ending.meta["status"]
        if status in ("FINISHED:FAILED_TO_RUN", "FINISHED:CAN_NOT_SCHEDULE"):
            if refusals := deploy_refusals(ending.meta):
                causes = "".join(f" {site}: {cause}." for site, cause in refusals.items())
                raise RunFailed(f"The job was refused.{causes}")
            return "The job could not start."
        results = download(self.admin, job_id, self.scratch) if ending.has_results else None
        history = read_history(results) if results else None
        if history and results:
            self.follower.rounds = max(self.follower.rounds, len(history.rounds))
            self._keep(results)
        if results and (results / REFUSAL_FILE).exists():
            raise UserError((results / REFUSAL_FILE).read_text().strip())
        if history and history.status == "completed":
            return history
        if results and (site := site_that_died(results)):
            return f"The job's process died at {site}, whose fedward/job-logs/ has the cause."
        if history and history.status == "failed" and not history.resumable:
            raise RunFailed(f"{history.error} The report is in {self.out}.")
        if ending.error and not (history and history.resumable):
            raise RunFailed(ending.error)
        if status == "FINISHED:ABORTED" and not ending.fault:
            raise RunFailed("An admin aborted the job. Submit it again to resume.")
        return ending.fault or (history and history.error) or "The job ended early."

    def _keep(self, results: Path) -> None:
        """Move a job's outputs to `out`, in place of an earlier attempt's."""
        write_text(self.out / IDENTITY_FILE, self.identity)
        shutil.rmtree(self.out / "tensorboard", ignore_errors=True)
        for name in OUTPUTS:
            if (results / name).exists():
                shutil.move(results / name, self.out / name)

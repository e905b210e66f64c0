"""Who takes part in a run: each site admits it and prepares its data, before any site pins or spends anything."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from fedward.core.errors import RunFailed
from fedward.core.job import Job
from fedward.core.messages import Stage
from fedward.server.history import History
from fedward.server.inbox import Inbox
from fedward.server.roster import quorum, require

NOT_CONNECTED = "it is not connected"
Ask = Callable[[Stage, Sequence[str], int], Inbox]


@dataclass(frozen=True)
class Membership:
    """What a provisioned server knows of its sites, beyond which of them run the job."""

    members: Collection[str] = ()
    """Every site that the federation is known to have."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The sites that NVFlare could not give the job to, and why."""
    admitting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Makes runs take turns at admission. Two that each reserved one site's budget would both be declined."""


class Attendance:
    """Takes the sites through the stages that come before training, and notes in the history who is absent and why."""

    def __init__(self, job: Job, history: History, connected: Collection[str], membership: Membership | None) -> None:
        """`membership` is None in a simulation, whose user names every site."""
        self._job, self._history, self._membership = job, history, membership
        refusals = membership.refusals if membership else {}
        self._asked = sorted({*(job.sites or [*connected, *refusals]), *history.samples})
        self.present = [site for site in self._asked if site in connected]
        # At the start every site must be ready, so that a mistake is mended before hours of training.
        self._least = quorum(job, len(self._asked)) if history.rounds else job.quorum or max(1, len(self._asked))
        members = membership.members if membership and not job.sites else ()
        missing = sorted({*members, *self._asked} - {*connected})
        history.absent = {site: refusals.get(site, NOT_CONNECTED) for site in missing}

    def admit(self, ask: Ask) -> None:
        """Have the sites admit the run by their policies."""
        if len(self.present) < self._least:
            self._require_quorum(resumable=bool(self._history.rounds))
        require_company(self._job, self.present, self._history.absent, self._membership)
        with self._membership.admitting() if self._membership and self._job.privacy else nullcontext():
            self.pass_stage("admit", ask)

    def pass_stage(self, stage: Stage, ask: Ask) -> Inbox:
        """Ask the sites that are still present, and go on with those that answer."""
        inbox = ask(stage, self.present, self._least)
        self._history.absent = dict(sorted((self._history.absent | inbox.dropped).items()))
        self.present = [site for site in self.present if site not in inbox.dropped]
        self._require_quorum(inbox.may_go_better)
        require_company(self._job, self.present, self._history.absent, self._membership)
        return inbox

    def _require_quorum(self, resumable: bool) -> None:
        require(len(self.present), len(self._asked), self._least, "are ready", self._history.absent, resumable)


def require_company(job: Job, sites: Collection[str], absent: Mapping[str, str], membership: Membership | None) -> None:
    """Refuse to run at one site alone, unless that is what was asked for."""
    is_asked_for = membership is None or len(membership.members) == 1 or job.quorum == 1 or len(job.sites or ()) == 1
    if len(sites) == 1 and not is_asked_for:
        (site,) = sites
        causes = "".join(f" {name}: {cause}." for name, cause in absent.items())
        raise RunFailed(f"Only {site} can take part.{causes} To run there alone, add --set 'sites=[{site}]'.")

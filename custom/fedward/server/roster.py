"""Asking the sites: who is in the run, how long each gets, and how many must answer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from fedward.core.errors import RunFailed
from fedward.core.job import Job
from fedward.core.messages import Request
from fedward.core.progress import log
from fedward.core.seeds import generator
from fedward.server.inbox import Inbox


class Federation(Protocol):
    """How the loop reaches the sites."""

    def site_names(self) -> Sequence[str]: ...

    def ask(self, inbox: Inbox) -> None:
        """Send each of the inbox's requests, fill it until each is answered or past its deadline, and close it."""


def sample_sites(job: Job, sites: Collection[str], number: int) -> list[str]:
    count = max(1, int(job.site_fraction * len(sites) + 0.5))
    names = sorted(sites)
    return sorted(names[index] for index in generator(job.seed, "sites", number).permutation(len(names))[:count])


def quorum(job: Job, asked: int) -> int:
    return min(job.quorum, asked) if job.quorum else asked // 2 + 1


def require(count: int, asked: int, least: int, did: str, causes: Mapping[str, str], resumable: bool) -> None:
    """Fail the run where fewer than `least` of the asked sites did their part."""
    if count < least:
        reasons = "".join(f" {site}: {cause}." for site, cause in causes.items())
        raise RunFailed(f"Only {count} of {asked} sites {did}, and the quorum is {least}.{reasons}", resumable)


class Roster:
    """A site that missed its deadline is still asked, but gets only twice the others' time until it answers again."""

    def __init__(self, federation: Federation, score_sizes: Mapping[str, int]) -> None:
        self.federation, self._score_sizes = federation, score_sizes
        self._late: set[str] = set()
        self._usual_seconds = 0.0
        self._causes: dict[str, str] = {}

    def ask(self, requests: Mapping[str, Request], least: int) -> Inbox:
        if len(requests.keys() - self._late) >= least:
            short = 2 * self._usual_seconds + 1
            requests = {
                site: request.model_copy(update={"seconds": min(request.seconds, short)})
                if site in self._late
                else request
                for site, request in requests.items()
            }
        inbox = Inbox(requests, self._score_sizes)
        self.federation.ask(inbox)
        self._late = (self._late - requests.keys()) | inbox.silent
        self._usual_seconds = inbox.slowest_seconds
        for site, cause in inbox.dropped.items() - self._causes.items():
            log.warning("Dropped %s: %s.", site, cause)
        self._causes = inbox.dropped
        return inbox

"""The in-process engine: the same loop and the same sites, with calls in place of a network."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedward.core.job import Job
from fedward.core.messages import Reply, Request, Summary
from fedward.core.scratch import scratch_folder
from fedward.privacy.plan import plan_for
from fedward.privacy.policy import Policy
from fedward.report.run_folder import RunFolder, collect_site_models
from fedward.server.history import History
from fedward.server.inbox import Inbox
from fedward.server.loop import RoundLoop
from fedward.server.resuming import resumable
from fedward.site.admission import check_data
from fedward.site.hardware import share_of_cores
from fedward.site.home import Home, resumable_state
from fedward.site.settings import FILE_NAME, SiteSettings, write_site_settings
from fedward.site.site import Site
from fedward.site.splits import SIDES, Side
from fedward.site.workload import Placement, Workload
from fedward.tasks.data import Dataset, Record, Source


class LocalFederation:
    """Sites take turns, each with all the cores. A site's deadline starts with its turn."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = {site.name: site for site in sites}

    def site_names(self) -> list[str]:
        return sorted(self.sites)

    def ask(self, inbox: Inbox) -> None:
        for name, request in inbox.requests.items():
            inbox.accept(name, self.sites[name].answer(request))
        inbox.close()

    def states(self) -> dict[str, Path]:
        return {name: site.home.state for name, site in self.sites.items()}


class PreparedSite(Site):
    """A site that is handed its records, already split."""

    def __init__(
        self, name: str, state: Path, placement: Placement, parts: Mapping[Side, list[Record]], columns: tuple[str, ...]
    ) -> None:
        super().__init__(name, Home(state / FILE_NAME, state, simulated=True), name)
        self._placement, self._parts, self._columns = placement, {side: parts.get(side, []) for side in SIDES}, columns

    def answer(self, request: Request, aborted: Callable[[], bool] = lambda: False) -> Reply:
        reply = super().answer(request, aborted)
        if isinstance(reply, Summary) and not self._parts["train"]:  # or privacy's noised count would make it train
            samples = {side: sum(record.samples for record in records) for side, records in self._parts.items()}
            return reply.model_copy(update={"samples": samples, "statistics": {}})
        return reply

    def _place(self, job: Job) -> Placement:
        return self._placement

    def _prepare(self, job: Job, placement: Placement, check: Callable[[], None]) -> Dataset:
        dataset = Dataset([record for records in self._parts.values() for record in records], columns=self._columns)
        check_data(dataset, plan_for(job), placement.policy, self.home)
        return dataset

    def _split(self, job: Job, placement: Placement, dataset: Dataset) -> Workload:
        return Workload(job, plan_for(job), placement, self._parts, self._columns, self.home.state)


@contextmanager
def prepared_federation(
    sites: Mapping[str, Mapping[Side, list[Record]]],
    source: Source,
    columns: tuple[str, ...],
    threads: int | None = None,
    device: str = "auto",
) -> Iterator[LocalFederation]:
    with scratch_folder() as root:
        placement = Placement(source, root, threads or share_of_cores(), device, False, Policy(), 0, simulated=True)
        yield LocalFederation(
            [PreparedSite(name, root / str(n), placement, sites[name], columns) for n, name in enumerate(sites)]
        )


def run_in_process(job: Job, settings: SiteSettings, out: Path, weights: Path | None = None) -> History:
    with resumable(out, job, weights, settings.data_by_site) as checkpoint:
        file = checkpoint.path.with_name(FILE_NAME)
        write_site_settings(file, settings)
        homes = {name: Home(file, resumable_state(out, name), simulated=True) for name in settings.sites}
        federation = LocalFederation([Site(name, home, job.name) for name, home in homes.items()])
        history = RoundLoop(job, federation, RunFolder(out), weights, checkpoint).run()
        collect_site_models(federation.states(), history, out)
        return history

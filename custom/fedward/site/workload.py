"""One job's data at one site, found, decoded and split."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedward.core.job import Job
from fedward.core.messages import Summary
from fedward.core.progress import log
from fedward.site.datasets import dataset_folder, open_dataset
from fedward.site.hardware import share_of_cores
from fedward.site.home import Home
from fedward.site.settings import SiteSettings, default_cache, read_site_settings
from fedward.site.splits import Side, split_records
from fedward.tasks import get_task
from fedward.tasks.base import Feed
from fedward.tasks.data import SYNTHETIC_MARKER, Record, Source
from fedward.tasks.synthetic import write_site


@dataclass(frozen=True)
class Placement:
    """What a site's settings come to for one job."""

    source: Source
    cache: Path
    threads: int
    device: str
    quick: bool


@dataclass
class Workload:
    job: Job
    placement: Placement
    parts: dict[Side, list[Record]]
    columns: tuple[str, ...]
    feed: Feed | None = None

    def summary(self) -> Summary:
        return Summary(
            samples={side: sum(record.samples for record in records) for side, records in self.parts.items()},
            columns=self.columns,
            statistics=get_task(self.job.task).summarize(self.parts["train"], self.job),
            synthetic=self.placement.source.synthetic,
            quick=self.placement.quick,
        )


def find_placement(name: str, home: Home, job: Job) -> Placement:
    quick = home.simulated and not home.settings_file.exists()
    settings = _stand_in_settings(name, home, job) if quick else read_site_settings(home.settings_file).for_site(name)
    folder = home.settings_file.parent
    cache = settings.cache or (default_cache() if home.simulated else home.state / "cache")
    threads = settings.threads or share_of_cores(home.sites_at_once)
    return Placement(settings.source(job.task, folder), folder / cache.expanduser(), threads, settings.device, quick)


def _stand_in_settings(name: str, home: Home, job: Job) -> SiteSettings:
    data = home.state / "synthetic"
    if not (data / SYNTHETIC_MARKER).exists():
        log.warning("%s has no settings, so it uses synthetic data and the job's quick settings.", name)
        number = name.removeprefix("site-")
        write_site(job.task, data, int(number) - 1 if number.isdecimal() else int.from_bytes(name.encode()), job.seed)
    return SiteSettings(data={job.task: str(data)}, cache=home.state / "cache")


def load_workload(name: str, home: Home, job: Job, placement: Placement, check: Callable[[], None]) -> Workload:
    job = job.quickened() if placement.quick else job
    dataset = open_dataset(job, placement.source, name, placement.cache, placement.threads, check)
    dataset.require_samples(placement.source)
    if home.simulated:
        secret, folder = f"seed:{job.seed}".encode(), dataset_folder(placement.cache, job.task, placement.source)
    else:
        secret, folder = home.secret(), home.state / "splits" / job.task
    parts = split_records(dataset.records, secret, job.validation_fraction, job.test_fraction, folder)
    if left_out := len(dataset.records) - sum(map(len, parts.values())):
        log.warning("%s leaves out %d records that would tie two sides of its split together.", name, left_out)
    return Workload(job, placement, parts, dataset.columns)

"""One job's data at one site, found, decoded and split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from fedward.core.job import Job
from fedward.core.messages import FailureCode
from fedward.core.progress import log
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import Ledger
from fedward.privacy.plan import Plan, plan_for
from fedward.privacy.policy import MOST_MEANINGFUL_EPSILON, Policy
from fedward.site.datasets import dataset_folder, open_dataset
from fedward.site.hardware import share_of_cores
from fedward.site.home import Home
from fedward.site.settings import SiteSettings, default_cache, read_site_settings
from fedward.site.splits import Side, pinned_fractions, split_independently, split_records
from fedward.site.units import count_patients
from fedward.tasks.base import Feed, Validator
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
    policy: Policy
    least_patients: int
    simulated: bool


@dataclass
class Workload:
    job: Job
    plan: Plan | None
    placement: Placement
    parts: dict[Side, list[Record]]
    columns: tuple[str, ...]
    has_patient_ids: bool
    state: Path
    feed: Feed | None = None
    validator: Validator | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.state, self.placement.source.name or self.job.task)

    @cached_property
    def job_json(self) -> str:
        return self.job.model_dump_json()

    def records(self, side: Side | Literal["all"]) -> list[Record]:
        return [record for records in self.parts.values() for record in records] if side == "all" else self.parts[side]

    def refusal(self) -> FailureCode | None:
        plan, least = self.plan, self.placement.least_patients
        if plan and plan.unit == "patient" and not self.has_patient_ids:
            return "no_ids"
        if not least:
            return None
        if plan and epsilon(plan.whole_run, plan.unit, self.placement.policy.delta) <= MOST_MEANINGFUL_EPSILON:
            # Counted over the whole site, so that no job can ask this of a part.
            return "few_patients" if sum(map(count_patients, self.parts.values())) < least else None
        if plan and (plan.unit != "site" or plan.statistics):
            return "weak_privacy"
        return "few_patients" if count_patients(self.parts["train"]) < least else None


def find_placement(name: str, home: Home, job: Job) -> Placement:
    quick = home.simulated and not home.settings_file.exists()
    settings = _stand_in_settings(name, home, job) if quick else read_site_settings(home.settings_file).for_site(name)
    threads = settings.threads or share_of_cores(home.sites_at_once)
    source, least = (
        settings.source(job.task, home.settings_file.parent),
        0 if home.simulated else settings.policy.least_patients,
    )
    cache = cache_folder(settings, home)
    return Placement(source, cache, threads, settings.device, quick, settings.policy, least, home.simulated)


def cache_folder(settings: SiteSettings, home: Home) -> Path:
    if settings.cache:
        return home.settings_file.parent / settings.cache.expanduser()
    return default_cache() if home.simulated else home.state / "cache"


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
    if home.simulated or not job.privacy:  # a job's labelling can empty a data set, so a private site does not tell
        dataset.require_samples(placement.source)
    if home.simulated:
        parts = simulated_split(dataset.records, job, placement.cache, placement.source)
    else:
        folder = home.state / "splits" / job.task
        fractions = pinned_fractions(folder, (job.validation_fraction, job.test_fraction))
        parts = _split(dataset.records, job, home.secret(), fractions, folder, placement.least_patients)
    if left_out := len(dataset.records) - sum(map(len, parts.values())):
        log.warning("%s leaves out %d records that would tie two sides of its split together.", name, left_out)
    if not job.privacy:
        parts = {side: own if count_patients(own) >= placement.least_patients else [] for side, own in parts.items()}
    has_ids = all(record.patient is not None for record in dataset.records)
    return Workload(job, plan_for(job), placement, parts, dataset.columns, has_ids, home.state)


def simulated_split(records: Sequence[Record], job: Job, cache: Path, source: Source) -> dict[Side, list[Record]]:
    fractions, folder = (job.validation_fraction, job.test_fraction), dataset_folder(cache, job.task, source)
    return _split(records, job, f"seed:{job.seed}".encode(), fractions, folder, 1)


def _split(
    records: Sequence[Record], job: Job, secret: bytes, fractions: tuple[float, float], folder: Path, least: int
) -> dict[Side, list[Record]]:
    if job.privacy:
        return split_independently(records, secret, *fractions)
    return split_records(records, secret, *fractions, folder, max(least, 1))

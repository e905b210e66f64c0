"""One job's data at one site, found, decoded and split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from fedward.core.job import Job
from fedward.core.progress import log
from fedward.privacy.ledger import Ledger
from fedward.privacy.plan import Plan, plan_for
from fedward.privacy.policy import Policy
from fedward.site.admission import (
    check_data,
    has_meaningful_noise,
    min_patients,
    noise_hides_patients,
    with_default_labelling,
)
from fedward.site.datasets import dataset_folder, open_dataset
from fedward.site.hardware import share_of_cores
from fedward.site.home import Home
from fedward.site.settings import SiteSettings, default_cache, read_site_settings
from fedward.site.small_groups import fewest_patients_in_a_class
from fedward.site.splits import Side, pinned_fractions, split_independently, split_records
from fedward.site.units import count_patients
from fedward.tasks import get_task
from fedward.tasks.base import Feed, Validator
from fedward.tasks.binary_task import BinaryTask
from fedward.tasks.data import SYNTHETIC_MARKER, Dataset, Record, Source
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
    """What covers fewer is withheld. It is 0 where the job's noise does that work."""
    simulated: bool


@dataclass
class Workload:
    job: Job
    plan: Plan | None
    placement: Placement
    parts: dict[Side, list[Record]]
    columns: tuple[str, ...]
    state: Path
    feed: Feed | None = None
    validator: Validator | None = None

    @cached_property
    def job_json(self) -> str:
        return self.job.model_dump_json()

    @cached_property
    def hides_classes(self) -> bool:
        """Whether the task counts its classes, and one covers too few of the training patients for that."""
        least = self.placement.least_patients
        counts_classes = isinstance(get_task(self.job.task), BinaryTask)
        return counts_classes and least > 0 and fewest_patients_in_a_class(self.parts["train"]) < least

    def records(self, side: Side | Literal["all"]) -> list[Record]:
        return [record for records in self.parts.values() for record in records] if side == "all" else self.parts[side]


def ledger_of(job: Job, placement: Placement, home: Home) -> Ledger:
    return Ledger(home.state, placement.source.name or job.task)


def site_settings(name: str, home: Home, job: Job) -> SiteSettings:
    return (
        _stand_in_settings(name, home, job) if home.is_quick else read_site_settings(home.settings_file).for_site(name)
    )


def find_placement(settings: SiteSettings, home: Home, job: Job) -> Placement:
    policy = settings.policy
    least = min_patients(policy, home)
    return Placement(
        source=settings.source(job.task, home.settings_file.parent),
        cache=cache_folder(settings, home),
        threads=settings.threads or share_of_cores(home.sites_at_once),
        device=settings.device,
        quick=home.is_quick,
        policy=policy,
        least_patients=0 if not least or noise_hides_patients(plan_for(job), policy) else least,
        simulated=home.simulated,
    )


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


def prepare_data(name: str, home: Home, job: Job, placement: Placement, check: Callable[[], None]) -> Dataset:
    """Read and decode a job's data, or decline it. Nothing is pinned."""

    def opened(labelled_as: Job) -> Dataset:
        return open_dataset(labelled_as, placement.source, name, placement.cache, placement.threads, check)

    # A real site judges its data under the default labelling, so that no job can steer the verdict.
    neutral = job if home.simulated else with_default_labelling(job)
    dataset = opened(neutral)
    if home.simulated or not job.privacy:
        dataset.require_samples(placement.source)
    check_data(dataset, plan_for(job), placement.policy, home)
    return dataset if neutral == job else opened(job)


def split_data(name: str, home: Home, job: Job, placement: Placement, dataset: Dataset) -> Workload:
    """Split prepared data. At a real site the first job pins the fractions."""
    if home.simulated:
        parts = simulated_split(dataset.records, job, placement.cache, placement.source)
    else:
        parts = _lasting_split(dataset.records, job, placement, home)
    if left_out := len(dataset.records) - sum(map(len, parts.values())):
        log.warning("%s leaves out %d records that would tie two sides of its split together.", name, left_out)
    parts = {side: part if count_patients(part) >= placement.least_patients else [] for side, part in parts.items()}
    return Workload(job, plan_for(job), placement, parts, dataset.columns, home.state)


def simulated_split(records: Sequence[Record], job: Job, cache: Path, source: Source) -> dict[Side, list[Record]]:
    secret = f"seed:{job.seed}".encode()
    if job.privacy:
        return split_independently(records, secret, job.validation_fraction, job.test_fraction)
    folder = dataset_folder(cache, job.task, source)
    return split_records(records, secret, job.validation_fraction, job.test_fraction, folder)


def _lasting_split(records: Sequence[Record], job: Job, placement: Placement, home: Home) -> dict[Side, list[Record]]:
    """The one split that all of a real site's jobs share. Two that differed by a patient would show that patient.

    Short sides are filled only until the first private job, since filling lets one patient move another.
    """
    folder = home.splits(job.task)
    fractions = pinned_fractions(folder, (job.validation_fraction, job.test_fraction))
    plan, policy = plan_for(job), placement.policy
    marker = folder / "by-id-alone"
    if plan or policy.unit or any(charge.unit for charge in ledger_of(job, placement, home).charges()):
        marker.touch()
    # Under `site` it does not matter who moves whom. With little noise, such a job is split just as a plain one.
    if plan and (plan.unit != "site" or has_meaningful_noise(plan, policy)):
        return split_independently(records, home.secret(), *fractions, folder)
    least = max(placement.least_patients, 1)
    return split_records(records, home.secret(), *fractions, folder, least, by_id_alone=marker.exists())

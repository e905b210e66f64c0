"""Opening a data set through its cache."""

from collections.abc import Callable, Mapping
from pathlib import Path

from fedward.core.errors import UserError, some_of, suggestion
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.site.hardware import share_of_cores
from fedward.site.settings import SiteSettings, default_cache, read_source
from fedward.tasks import get_task
from fedward.tasks.cache import Cache, digest
from fedward.tasks.data import Dataset, Source
from fedward.tasks.manifest import MANIFEST_NAMES
from fedward.tasks.withdrawal.reading import read_consenting


def dataset_folder(root: Path, task: str, source: Source) -> Path:
    """A folder and the manifest in it are one data set, so that a withdrawal clears both."""
    path = source.folder if source.path.name.lower() in MANIFEST_NAMES else source.path
    return root / f"{task}-{digest(str(path))}"


def open_dataset(
    job: Job,
    source: Source,
    name: str,
    cache: Path | None = None,
    workers: int | None = None,
    check: Callable[[], None] = lambda: None,
) -> Dataset:
    """Read a data set without its withdrawn patients. Every command that takes labelled data comes through here."""
    folder = dataset_folder(cache or default_cache(), job.task, source)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        decoded = Cache(folder, workers or share_of_cores(), check, f"{name}: preparing data")
        return read_consenting(get_task(job.task), source, job, decoded)
    except PermissionError as error:
        raise UserError(f"No permission to use {error.filename}. Grant it to this user.") from error


def open_usable_dataset(job: Job, source: Source, name: str, cache: Path | None = None) -> Dataset:
    """For a command that a user runs beside the data: it names what was skipped, which a site's log must not."""
    dataset = open_dataset(job, source, name, cache)
    dataset.require_samples(source)
    for reason, files in dataset.skipped.items():
        log.info("%s: %s: %s", name, reason, some_of(files, 3))
    return dataset


def simulated_sites(job: Job, data: Mapping[str, str | Path], threads: int | None = None) -> SiteSettings:
    """Settings for sites on this machine. Their data is prepared here, so that a fault is named before any training."""
    if job.quorum and job.quorum > len(data):
        raise UserError(f"The job's quorum is {job.quorum}, but the sites number {len(data)}. Add sites or lower it.")
    if unknown := [name for name in job.sites or () if name not in data]:
        raise UserError(f"The job's sites include '{unknown[0]}', which is not given. {suggestion(unknown[0], data)}")
    if not data:
        raise UserError("Name at least one site and its data.")
    sources = {name: read_source(job.task, path) for name, path in data.items() if name in (job.sites or data)}
    for name, source in sources.items():
        records = open_usable_dataset(job, source, name).records
        if job.privacy and job.privacy.unit == "patient" and records[0].patient is None:
            raise UserError(f"{source.path} has no patient ids. List them in a manifest, or set privacy.unit=record.")
    sites = {name: SiteSettings(data={job.task: source.model_dump(mode="json")}) for name, source in sources.items()}
    return SiteSettings(sites=sites, threads=threads, cache=default_cache())

"""Reading any task's data without its withdrawn patients, and checking that each listed id did its work."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from fedward.core.errors import UserError, some_of
from fedward.core.job import Job
from fedward.tasks import parse_job
from fedward.tasks.base import Task
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset, Source
from fedward.tasks.snapshot import Snapshot, recording, scan_tree
from fedward.tasks.withdrawal.departures import departed_among
from fedward.tasks.withdrawal.lists import LIST_NAME, find_lists, find_nearby_lists, read_ids
from fedward.tasks.withdrawal.patients import Withdrawals, applying, names_of

_OTHERS_LIST = "not applied: a list of withdrawals in another folder, which names nobody here"


def read_consenting(task: Task, source: Source, job: Job, cache: Cache) -> Dataset:
    """Read a data set without its withdrawn patients, with the snapshot that tells when to read it again."""
    with recording() as snapshot:
        cache_folders = (str(cache.folder), str(cache.folder.parent))
        tree = snapshot.search(scan_tree, source.path, cache_folders) if source.path.is_dir() else None
        snapshot.watch(tree.files if tree else [source.path])
        lists = [read_ids(file, snapshot) for file in find_lists(source, tree, snapshot)]
        find_nearby_lists(source, tree, snapshot)  # a misnamed one is refused before hours of decoding
        listed = [*source.withdrawn, *(name for found in lists for name in found.ids)]
        headers = [found.header for found in lists if found.header]
        unreadable = frozenset(Path(folder).name for folder in tree.unreadable) if tree else frozenset()
        withdrawals = Withdrawals(frozenset(map(str.casefold, listed + headers)), unreadable)
        dataset = _read(task, source, job, cache, withdrawals, listed)
    # The checks come last, so that those who were named correctly have left the cache.
    lacks_ids = any(record.patient is None for record in dataset.records)
    if listed and lacks_ids:
        raise UserError(
            f"{source.path} has no patient ids, so {some_of(listed)} cannot be withdrawn from it. Give each file its "
            f"patient in a manifest. Or delete their files, and empty {LIST_NAME} and the option 'withdrawn'."
        )
    count = _count_withdrawn(listed, withdrawals, source, cache)
    nearby = find_nearby_lists(source, tree, snapshot)
    for file in nearby:
        _check_nearby_list(file, snapshot, withdrawals, source, lacks_ids and not lists)
    skipped = dataset.skipped | ({_OTHERS_LIST: list(map(str, nearby))} if nearby else {})
    return replace(dataset, skipped=skipped, details=dataset.details | {"withdrawn_patients": count}, snapshot=snapshot)


def _read(task: Task, source: Source, job: Job, cache: Cache, withdrawals: Withdrawals, listed: list[str]) -> Dataset:
    """Call the task's reader, and withdraw whom it left in."""
    lock = FileLock(cache.folder / "withdrawal.lock") if withdrawals.listed else nullcontext()
    with lock, applying(withdrawals):  # no other process may delete an entry that this one has yet to load
        dataset = task.read(source, job, cache)
        names_its_patients = bool(withdrawals.seen)
        dataset = _without_withdrawn(dataset, withdrawals, cache)
        if not names_its_patients and _unmatched(listed, withdrawals):
            _note_patients_of_default_job(task, source, job, cache, withdrawals)
    return dataset


def _without_withdrawn(dataset: Dataset, withdrawals: Withdrawals, cache: Cache) -> Dataset:
    withdrawn = [record.entry for record in dataset.records if withdrawals.excludes(record.patient)]
    if not withdrawn:
        return dataset
    kept = [record for record in dataset.records if not withdrawals.covers(record.patient)]
    entries = cache.evict(withdrawn, [record.entry for record in kept])
    records = [replace(record, entry=entry) for record, entry in zip(kept, entries, strict=True)]
    return replace(dataset, records=records, details={})  # the reader's details still count them


def _note_patients_of_default_job(task: Task, source: Source, job: Job, cache: Cache, withdrawals: Withdrawals) -> None:
    """Find the ids that `data check` sees, since this job's settings may have left a listed patient no record."""
    default = parse_job({"task": job.task})
    if default.model_dump(include=job.task_keys()) != job.model_dump(include=job.task_keys()):
        with TemporaryDirectory(prefix=".", dir=cache.folder) as scratch:
            for record in task.read(source, default, replace(cache, folder=Path(scratch))).records:
                withdrawals.excludes(record.patient)


def _unmatched(listed: Sequence[str], withdrawals: Withdrawals) -> list[str]:
    withdrawn = set(filter(withdrawals.covers, withdrawals.seen))
    withdrawn |= {withdrawals.same_person.get(patient, patient) for patient in withdrawn}
    known = {name for patient in withdrawn for name in names_of(patient)}
    return [name for name in dict.fromkeys(listed) if name.casefold() not in known]


def _count_withdrawn(listed: Sequence[str], withdrawals: Withdrawals, source: Source, cache: Cache) -> int:
    """Count the people who withdrew, or refuse an id that names nobody."""
    unmatched = _unmatched([*listed, *sorted(withdrawals.implied)], withdrawals)
    departed = departed_among(map(str.casefold, unmatched), withdrawals.seen, cache.folder)
    similar = _by_loose_form(withdrawals) if unmatched else {}
    if unknown := [name for name in unmatched if name.casefold() not in departed or _loose(name) in similar]:
        hints = [f"'{similar[_loose(name)]}' for '{name}'" for name in unknown if _loose(name) in similar]
        places = "the list and same_person" if withdrawals.implied else "the list"
        raise UserError(
            f"The withdrawn patients {some_of(unknown)} are not among the ids in {source.path} "
            f"({some_of(sorted(withdrawals.seen))}). "
            + (f"Did you mean {some_of(hints)}? " if hints else "")
            + f"Correct each, with one id to a line, or take it off {places} if its files are gone. "
            "Data sets that share a folder each need the option 'withdrawn' in place of a list."
        )
    ids = {*filter(withdrawals.covers, withdrawals.seen), *departed}
    return len({withdrawals.same_person.get(name, name) for name in ids})


def _check_nearby_list(file: Path, snapshot: Snapshot, withdrawals: Withdrawals, source: Source, unsure: bool) -> None:
    """Refuse a list in another folder if it names a patient who is still here, or if that cannot be known."""
    ids = read_ids(file, snapshot).ids
    target = source.folder / LIST_NAME
    if ids and unsure:
        raise UserError(
            f"{file} lists withdrawn patients, and {source.path} has no patient ids to check against it. Give each "
            f"file its patient in a manifest. If none of them is in this data, create an empty {target}."
        )
    similar = _by_loose_form(withdrawals)
    words = {_loose(word) for line in ids for word in (line, *re.split(r"[\s,;|]+", line))}
    if named := sorted({similar[word] for word in words if word in similar}):
        raise UserError(
            f"{file} is not in the data's folder, so it does not withdraw {some_of(named)} from {source.path}. "
            f"Add them to {target}. If it means another data set's patients, give each data set a folder of its own, "
            "side by side, with its list inside."
        )


def _by_loose_form(withdrawals: Withdrawals) -> Mapping[str, str]:
    """Index the patients who remain by the loose form of each of their names."""
    remaining = sorted(patient for patient in withdrawals.seen if not withdrawals.covers(patient))
    return {_loose(name): patient for patient in remaining for name in names_of(patient) if _loose(name)}


def _loose(name: str) -> str:
    """Reduce an id to what survives retyping: 007, 7.0, sub-7 and #7 all become 7."""
    name = unicodedata.normalize("NFKC", name).casefold().removeprefix("sub-").removesuffix(".0")
    return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", name)

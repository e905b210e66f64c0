"""A study's patients: who is tested in which fold, and at which site each one is."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedward.core.errors import UserError, some_of, suggestion
from fedward.core.job import Job
from fedward.core.seeds import generator
from fedward.site.datasets import open_dataset, open_usable_dataset
from fedward.site.splits import SIDES, Side, linked_groups
from fedward.study.spec import MOST_SITES, Partition, Spec
from fedward.tasks.cache import digest
from fedward.tasks.data import Record, Source

HELD_OUT = "held-out"
Parts = dict[Side, list[Record]]


class Layout(NamedTuple):
    partition: Partition
    sites: int | None = None

    @property
    def leaks(self) -> bool:
        return self.partition == "stratified"


@dataclass(frozen=True)
class Group:
    """Records that must stay together, as a rule one patient's. `rank` is its place in its shuffled data set."""

    source: str
    keys: tuple[str, ...]
    rank: int
    mean_class: float


class Cohort:
    """Sides follow from the data and `split_seed` alone, so every arm, layout and seed has the same test patients."""

    def __init__(self, spec: Spec, sources: Mapping[str, Source], job: Job) -> None:
        for name in spec.external:
            if name not in sources:
                raise UserError(f"The external data set '{name}' is not given. {suggestion(name, sources)}")
        if HELD_OUT in sources or not sources.keys() - set(spec.external):
            raise UserError(f"Name at least one data set that is not external, and none '{HELD_OUT}'.")
        self.spec, self.sources = spec, dict(sorted(sources.items()))
        self._records: dict[str, dict[str, list[Record]]] = {}
        self._latest: tuple[object, dict[str, Parts]] | None = None
        self.columns: dict[str, tuple[str, ...]] = {}
        self.groups = self._grouped(self.records(job, quiet=False))
        self.fingerprint = digest({name: list(map(_describe, own)) for name, own in self.records(job).items()})

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_records": {}, "_latest": None}  # a worker reads the cache itself

    def records(self, job: Job, quiet: bool = True) -> dict[str, list[Record]]:
        """Each data set's, as this job prepares them."""
        if (recipe := _recipe(job)) not in self._records:
            opened = {
                name: (open_dataset if quiet else open_usable_dataset)(job, source, name)
                for name, source in self.sources.items()
            }
            self.columns = {name: dataset.columns for name, dataset in opened.items()}
            if len(set(self.columns.values())) > 1:
                raise UserError(f"The data sets {some_of(list(opened))} do not all have the same feature columns.")
            self._records[recipe] = {name: [_scoped(name, own) for own in opened[name].records] for name in opened}
        return self._records[recipe]

    def _grouped(self, records: Mapping[str, Sequence[Record]]) -> dict[str, list[Group]]:
        """Whatever duplicates a record of an external set is left out."""
        every = [(name, record) for name, own in records.items() for record in own]
        members: dict[str, list[list[Record]]] = {name: [] for name in records if name not in self.spec.external}
        for _, indices in sorted(linked_groups([record.keys for _, record in every]).items()):
            if not any(every[index][0] in self.spec.external for index in indices):
                members[every[indices[0]][0]].append([every[index][1] for index in indices])
        groups = {}
        for name, own in members.items():
            order = generator(self.spec.split_seed, name).permutation(len(own))
            groups[name] = [
                Group(name, tuple({record.keys[0] for record in own[index]}), rank, _mean_class(own[index]))
                for rank, index in enumerate(order[: max(1, round(self.spec.data_fraction * len(own)))])
            ]
        return groups

    def sides(self, count: int, fold: int) -> np.ndarray:
        """For each rank, an index into SIDES. Every side gets one of three or more, and training the first of fewer."""
        spec, sides = self.spec, np.zeros(count, int)
        if spec.folds > 1:
            start, stop = (count * own // spec.folds for own in (fold, fold + 1))
        else:
            start, stop = 0, _share(spec.test_fraction, count, count - 1)
        sides[start:stop] = SIDES.index("test")
        validated = _share(spec.validation_fraction, count, count - (stop - start) - 1)
        sides[(stop + np.arange(validated)) % max(count, 1)] = SIDES.index("validation")
        return sides

    def site_of(self, layout: Layout) -> dict[Group, str]:
        """Ranks are dealt in turn, so each site gets its share of every side, and a patient keeps their site."""
        every = [group for own in self.groups.values() for group in own]
        count = layout.sites or len(self.groups)
        if layout.partition == "one_patient":
            if len(every) > MOST_SITES:
                raise UserError(f"one_patient would make {len(every):,} sites. The limit is {MOST_SITES:,}.")
            return {group: f"patient-{number}" for number, group in enumerate(every, start=1)}
        if count > len(every) and not layout.leaks:
            raise UserError(f"{len(every)} patients cannot fill {count} sites.")
        if layout.partition == "source":
            return self._within_sources(count)
        if layout.partition == "label_skew":
            by_class = np.argsort(np.argsort([group.mean_class for group in every], kind="stable")) / len(every)
            chance = generator(self.spec.split_seed, "skew").random(len(every))
            blocks = np.array_split(np.argsort(self.spec.skew * by_class + (1 - self.spec.skew) * chance), count)
            return {every[index]: f"site-{number}" for number, own in enumerate(blocks, start=1) for index in own}
        return {group: f"site-{index % count + 1}" for index, group in enumerate(every)}

    def _within_sources(self, count: int) -> dict[Group, str]:
        if count < len(self.groups):
            raise UserError(f"{len(self.groups)} data sets do not fit {count} sites unmixed. Use partition: patients.")
        shares = dict.fromkeys(self.groups, 1)
        for _ in range(count - len(shares)):
            open_to_more = [name for name in shares if shares[name] < len(self.groups[name])]
            shares[min(open_to_more, key=lambda name: (shares[name], -len(self.groups[name])))] += 1
        return {
            group: f"{name}-{group.rank % shares[name] + 1}" if shares[name] > 1 else name
            for name, own in self.groups.items()
            for group in own
        }

    def parts(self, job: Job, layout: Layout, fold: int) -> dict[str, Parts]:
        """Each site's records. Where sites only train, HELD_OUT has all those to validate and test on."""
        if not self._latest or self._latest[0] != (_recipe(job), layout, fold):
            sites: dict[str, Parts] = defaultdict(lambda: {side: [] for side in SIDES})
            self._latest = None
            for site, side, record in (self._by_sample if layout.leaks else self._by_patient)(job, layout, fold):
                sites[HELD_OUT if layout.partition == "one_patient" and side != "train" else site][side].append(record)
            self._latest = (_recipe(job), layout, fold), dict(sorted(sites.items(), key=lambda own: _natural(own[0])))
        return self._latest[1]

    def _by_patient(self, job: Job, layout: Layout, fold: int) -> Iterator[tuple[str, Side, Record]]:
        sites, sides = self.site_of(layout), {name: self.sides(len(own), fold) for name, own in self.groups.items()}
        for group, record in self._members(job):
            yield sites[group], SIDES[sides[group.source][group.rank]], record

    def _by_sample(self, job: Job, layout: Layout, fold: int) -> Iterator[tuple[str, Side, Record]]:
        """Each class's samples are dealt at random, whoever they came from."""
        records, count = [record for _, record in self._members(job)], layout.sites or len(self.groups)
        classes = np.concatenate([record.classes for record in records])
        places, rng = np.zeros(len(classes), int), generator(self.spec.split_seed, "stratified")
        for label in np.unique(classes):
            order = rng.permutation(np.flatnonzero(classes == label))
            places[order] = np.arange(len(order)) % count * len(SIDES) + self.sides(len(order), fold)
        for record, own in zip(records, np.split(places, np.cumsum([own.samples for own in records])), strict=False):
            for place, part in record.divided(own).items():
                yield f"site-{place // len(SIDES) + 1}", SIDES[place % len(SIDES)], part

    def _members(self, job: Job) -> Iterator[tuple[Group, Record]]:
        every = (record for own in self.records(job).values() for record in own)
        return ((self._group_of[record.keys[0]], record) for record in every if record.keys[0] in self._group_of)

    @cached_property
    def _group_of(self) -> dict[str, Group]:
        return {key: group for own in self.groups.values() for group in own for key in group.keys}


def _recipe(job: Job) -> str:
    """Of the keys that every task has, only the model can change how data is prepared."""
    return job.model_dump_json(exclude=Job.model_fields.keys() - {"model"})


def _scoped(source: str, record: Record) -> Record:
    """Two hospitals may both have a patient 1. Content that is the same ties records together wherever they are."""
    links = tuple(f"{link}@{source}" if link.startswith("sequence:") else link for link in record.links)
    return replace(record, patient=record.patient and f"{record.patient}@{source}", links=links)


def _describe(record: Record) -> list[object]:
    return [record.entry.path.parts[-2:], record.keys, record.classes.tobytes().hex()]


def _mean_class(records: Sequence[Record]) -> float:
    return float(np.concatenate([record.classes for record in records]).mean())


def _share(fraction: float, count: int, most: int) -> int:
    return max(0, min(max(1, round(fraction * count)), most)) if fraction else 0


def _natural(name: str) -> tuple[str, int]:
    stem, _, number = name.rpartition("-")
    return (stem, int(number)) if number.isdecimal() else (name, 0)

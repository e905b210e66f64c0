"""Adapting a model to one site or one patient: a federation of one site, compared with where it began."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedward.core.errors import UserError, suggestion
from fedward.core.job import Job
from fedward.core.messages import Request
from fedward.core.model_file import THIS_SITE, read_model
from fedward.report.run_folder import RunFolder
from fedward.server.history import History
from fedward.server.loop import RoundLoop
from fedward.site.datasets import open_usable_dataset
from fedward.site.home import is_kit, kit_home
from fedward.site.settings import default_cache, read_source
from fedward.site.splits import SIDES, Side
from fedward.site.units import count_patients
from fedward.site.workload import find_placement, simulated_split, site_settings, split_data
from fedward.study.engine import prepared_federation
from fedward.tasks.data import Record, Source

BEFORE = "before"
HELD_OUT_SHARE = 0.3
ROUNDS = 10
LR_FACTOR = 0.3


class Split(NamedTuple):
    source: Source
    columns: tuple[str, ...]
    parts: dict[Side, list[Record]]
    note: str


def gentler(job: Job) -> Job:
    """The model's own job, made short and slow so that what the federation learned survives."""
    alone = {"strategy": "fedavg", "privacy": None, "local_norm": False, "sites": None, "quorum": None, "run": None}
    return job.changed(
        alone | {"rounds": min(job.rounds, ROUNDS), "lr": LR_FACTOR * job.lr, "baseline": {}, "quick": {}}
    ).resolved()


def finetune(job: Job, model: Path, data: Path, out: Path, patient: str | None) -> History:
    if job.privacy or not job.rounds:
        raise UserError("finetune needs at least one round, and runs without privacy. For that, use --start in a job.")
    split, (weights, card) = _split(job, data, patient), read_model(model)
    with prepared_federation({THIS_SITE: split.parts}, split.source, split.columns) as federation:
        values = job.model_dump(mode="json")
        test = Request(
            run=BEFORE, job=values, seconds=job.deadline, weights=weights, score="test", threshold=card.threshold
        )
        federation.sites[THIS_SITE].answer(test)
        loop = RoundLoop(job.changed({"baseline": {THIS_SITE: BEFORE}}), federation, RunFolder(out), model)
        loop.history.notes = [split.note, "The baseline is the model before it was adapted."]
        if card.lacks_local_layers:
            loop.history.notes.append("That model had no normalisation layers of its own, so it scores poorly.")
        return loop.run()


def _split(job: Job, data: Path, patient: str | None) -> Split:
    if is_kit(data):
        home = kit_home(data)
        placement = find_placement(site_settings(THIS_SITE, home, job), home, job)
        source = placement.source
    else:
        home, source = None, read_source(job.task, data)
    dataset = open_usable_dataset(job, source, data.name, placement.cache if home else None)
    records = _of_patient(dataset.records, patient) if patient else dataset.records
    if count_patients(records) < len(SIDES):
        return Split(source, dataset.columns, *split_in_time(records))
    if home:
        parts = split_data(THIS_SITE, home, job, placement, dataset).parts
        return Split(source, dataset.columns, parts, "The held-out patients are those that this site tests on.")
    note = "The held-out patients are a simulation's with this seed. If the model has met them, both figures flatter."
    return Split(source, dataset.columns, simulated_split(records, job, default_cache(), source), note)


def _of_patient(records: Sequence[Record], patient: str) -> list[Record]:
    if not (own := [record for record in records if (record.patient or "").casefold() == patient.strip().casefold()]):
        known = {record.patient for record in records if record.patient}
        raise UserError(
            f"There is no patient '{patient}'. {suggestion(patient, known) if known else 'The data has no ids.':.300}"
        )
    return own


def split_in_time(records: Sequence[Record]) -> tuple[dict[Side, list[Record]], str]:
    """Of each class the last episodes are held out, since neighbouring samples are near copies."""
    classes = np.concatenate([record.classes for record in records])
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, episode in enumerate(episode for record in records for episode in record.episodes):
        members[episode].append(index)
    by_class = defaultdict(list)
    for indices in members.values():
        by_class[classes[indices].max()].append(indices)
    held_out, is_cut = np.zeros(len(classes), int), False
    for episodes in by_class.values():
        pieces = episodes if len(episodes) > 1 else [[index] for index in episodes[0]]
        is_cut |= len(pieces) > len(episodes)
        for piece in pieces[max(1, len(pieces) - max(1, round(HELD_OUT_SHARE * len(pieces)))) :]:
            held_out[piece] = 1
    if not held_out.any():
        raise UserError("There is too little data to train on some and hold the rest out.")
    parts: dict[Side, list[Record]] = {"train": [], "test": []}
    for record, own in zip(records, np.split(held_out, np.cumsum([own.samples for own in records])), strict=False):
        for side, part in record.divided(own).items():
            parts["test" if side else "train"].append(part)
    if is_cut:
        return (
            parts,
            "A class has one episode only, so its end is held out. That leaks: the gain will not carry over whole.",
        )
    return parts, "The held-out data is the last episodes of each class."

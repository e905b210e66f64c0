"""Splitting records into train, validation and test, so that nothing related is on two sides, now or later."""

import hmac
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from scipy.cluster.hierarchy import DisjointSet

from fedward.core.errors import UserError
from fedward.core.files import write_text
from fedward.tasks.data import Record

FORMAT = 1
Side = Literal["train", "validation", "test"]
SIDES: tuple[Side, ...] = ("train", "validation", "test")
Keys = Sequence[str]


def split_records(
    records: Sequence[Record],
    secret: bytes,
    validation: float,
    test: float,
    folder: Path,
    least: int = 1,
    by_id_alone: bool = False,
) -> dict[Side, list[Record]]:
    """Split records, and keep their sides in `folder`, under keyed hashes that name nobody.

    `by_id_alone` puts each new patient where `split_independently` does, and so fills no short side.
    """
    path = _sides_file(folder, secret, validation, test)
    keys = [[_hashed(secret, key) for key in record.keys] for record in records]
    with FileLock(path.with_suffix(".lock")):
        recorded = _recorded_sides(path)
        drawn = {first: _draw(first, validation, test) for first, *_ in keys} if by_id_alone else {}
        sides = assign_sides(keys, drawn | recorded, validation, test, least)
        given = {key: side for own, side in zip(keys, sides, strict=True) if side for key in own}
        if given.keys() - recorded.keys():
            write_text(path, json.dumps({"format": FORMAT, "sides": recorded | given}))
    return {side: [record for record, own in zip(records, sides, strict=True) if own == side] for side in SIDES}


def split_independently(
    records: Sequence[Record], secret: bytes, validation: float, test: float, folder: Path | None = None
) -> dict[Side, list[Record]]:
    """Split records for privacy: a side follows from the patient's id alone, so that no patient can move another.

    Sides that `split_records` has kept in `folder` hold here too, so that every job sees one split.
    """
    recorded = _recorded_sides(_sides_file(folder, secret, validation, test)) if folder else {}
    parts: dict[Side, list[Record]] = {side: [] for side in SIDES}
    for record in records:
        first, *links = (_hashed(secret, key) for key in record.keys)
        side = recorded.get(first) or _draw(first, validation, test)
        if all(recorded.get(link, side) == side for link in links):
            parts[side].append(record)
    return parts


def _sides_file(folder: Path, secret: bytes, validation: float, test: float) -> Path:
    return folder / f"split-{_hashed(secret, f'fractions:{validation}:{test}')}.json"


def _recorded_sides(path: Path) -> dict[str, Side]:
    return dict(_read(path, "sides")) if path.exists() else {}


def fractions_file(folder: Path) -> Path:
    return folder / "fractions.json"


def pinned_fractions(folder: Path, asked: tuple[float, float]) -> tuple[float, float]:
    """The first job's, for good. Otherwise two jobs could differ by one patient, and subtraction would show them."""
    path = fractions_file(folder)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_text(path, json.dumps({"format": FORMAT, "fractions": asked}))
    validation, test = _read(path, "fractions")
    return validation, test


def _hashed(secret: bytes, text: str) -> str:
    return hmac.digest(secret, text.encode(), "sha256").hex()[:24]


def assign_sides(
    keys: Sequence[Keys], known: Mapping[str, Side], validation: float, test: float, least: int
) -> list[Side | None]:
    """Each record's side, from its hashed keys. None leaves out a record that would tie two sides together."""
    groups = linked_groups(keys)
    fresh = {name for name, group in groups.items() if not any(key in known for index in group for key in keys[index])}
    drawn = {name: _draw(name, validation, test) for name in fresh}
    _fill_small_sides(drawn, Counter(known[name] for name in groups if name in known), least)
    sides: list[Side | None] = [None] * len(keys)
    claimed = dict(known)
    for name, group in groups.items():
        settled = {drawn[name]} if name in fresh else {known[k] for index in group for k in keys[index] if k in known}
        # Where new records tie sides together, those placed before go first, and each then follows its own keys.
        for index in sorted(group, key=lambda own: sum(key not in known for key in keys[own])):
            own = settled if len(settled) == 1 else {claimed[key] for key in keys[index] if key in claimed}
            if len(own) == 1:
                sides[index] = side = min(own)
                claimed |= dict.fromkeys(keys[index], side)
    return sides


def linked_groups(keys: Sequence[Keys]) -> dict[str, list[int]]:
    """The records that keys connect, each group named by the least of its records' widest keys."""
    sets = DisjointSet(key for own in keys for key in own)
    for own in keys:
        for key in own[1:]:
            sets.merge(own[0], key)
    members: dict[str, list[int]] = {}
    for index, own in enumerate(keys):
        members.setdefault(sets[own[0]], []).append(index)
    return {min(keys[index][0] for index in group): group for group in members.values()}


def _draw(name: str, validation: float, test: float) -> Side:
    position = int(name, 16) / 16 ** len(name)
    return "test" if position < test else "validation" if position < test + validation else "train"


def _fill_small_sides(drawn: dict[str, Side], settled: Counter[Side], least: int) -> None:
    """Chance often leaves a small site's side short. Move new groups there from sides that can spare them."""
    for rank, side in enumerate(SIDES):
        while (sizes := settled + Counter(drawn.values()))[side] < least:
            donors = [
                other
                for other in SIDES
                if other in drawn.values() and (sizes[other] > least or other in SIDES[rank + 1 :])
            ]
            if not donors:
                break
            largest = max(donors, key=sizes.__getitem__)
            drawn[min(name for name in drawn if drawn[name] == largest)] = side


def _read(path: Path, key: str) -> Any:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise UserError(f"{path} was written by a later fedward. Upgrade fedward.")
        return stored[key]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it: without it, patients may change sides.") from error

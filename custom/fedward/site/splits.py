"""Splitting records into train, validation and test, so that nothing related is on two sides, now or later."""

import hmac
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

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
    records: Sequence[Record], secret: bytes, validation: float, test: float, folder: Path
) -> dict[Side, list[Record]]:
    """Sides once given are kept in `folder`, under keyed hashes that name nobody."""

    def hashed(text: str) -> str:
        return hmac.digest(secret, text.encode(), "sha256").hex()[:24]

    path = folder / f"split-{hashed(f'fractions:{validation}:{test}')}.json"
    keys = [[hashed(key) for key in record.keys] for record in records]
    with FileLock(path.with_suffix(".lock")):
        known = _read(path)
        sides = assign_sides(keys, known, validation, test)
        given = {key: side for own, side in zip(keys, sides, strict=True) if side for key in own}
        if given.keys() - known.keys():
            write_text(path, json.dumps({"format": FORMAT, "sides": known | given}))
    return {side: [record for record, own in zip(records, sides, strict=True) if own == side] for side in SIDES}


def assign_sides(keys: Sequence[Keys], known: Mapping[str, Side], validation: float, test: float) -> list[Side | None]:
    """Each record's side, from its hashed keys. None leaves out a record that would tie two sides together."""
    groups = _groups(keys)
    fresh = {name for name, group in groups.items() if not any(key in known for index in group for key in keys[index])}
    drawn = {name: _draw(name, validation, test) for name in fresh}
    _fill_empty_sides(drawn, {known[key] for own in keys for key in own if key in known})
    sides: list[Side | None] = [None] * len(keys)
    for name, group in groups.items():
        settled = {drawn[name]} if name in fresh else {known[k] for index in group for k in keys[index] if k in known}
        for index in group:
            own = settled if len(settled) == 1 else {known.get(key) for key in keys[index]}
            sides[index] = next(iter(own)) if len(own) == 1 else None
    return sides


def _groups(keys: Sequence[Keys]) -> dict[str, list[int]]:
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


def _fill_empty_sides(drawn: dict[str, Side], occupied: set[Side]) -> None:
    """Chance often leaves a small site's side empty. Move a new group there from a side that can spare one."""
    for rank, side in enumerate(SIDES):
        if side in occupied or side in drawn.values():
            continue
        members = {other: [name for name in drawn if drawn[name] == other] for other in SIDES}
        donors = [
            names
            for other, names in members.items()
            if len(names) + (other in occupied) > 1 or (names and other in SIDES[rank + 1 :])
        ]
        if donors:
            largest = max(donors, key=len)
            drawn[min(largest)] = side


def _read(path: Path) -> dict[str, Side]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise UserError(f"{path} was written by a later fedward. Upgrade fedward.")
        return dict(stored["sides"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it: without it, patients may change sides.") from error

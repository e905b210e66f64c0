"""Whose recordings are whose, and which ids stand for one person."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from fedward.core.errors import UserError, some_of
from fedward.tasks.seizure.job import SeizureSource
from fedward.tasks.seizure.listings import Listing
from fedward.tasks.withdrawal.patients import active_withdrawals

_CHBMIT_SAME_PERSON = ("chb01", "chb21")


def withdraw_together(source: SeizureSource) -> None:
    """Extend each withdrawal to the person's other ids."""
    withdrawals = active_withdrawals()
    for ids in _persons(source).subsets():
        withdrawals.join(ids)


def people(source: SeizureSource, ids: Collection[str]) -> dict[str, str]:
    """For each of the site's ids, in lower case, the id that stands for that person."""
    withdrawals = active_withdrawals()
    absent = [name for group in source.same_person for name in map(str.casefold, group) if name not in ids]
    if unknown := [name for name in absent if not withdrawals.covers(name)]:  # or a typo would split a person
        raise UserError(
            f"same_person names {some_of(unknown)}, but the ids in {source.path} are {some_of(sorted(ids))}."
        )
    withdrawals.implied.update(absent)
    persons = _persons(source)
    return {name: min(persons.subset(name)) if name in persons else name for name in ids}


def _persons(source: SeizureSource) -> DisjointSet:
    groups = [[name.casefold() for name in group] for group in (_CHBMIT_SAME_PERSON, *source.same_person)]
    persons = DisjointSet(name for group in groups for name in group)
    for group in groups:
        for name in group[1:]:
            persons.merge(group[0], name)
    return persons


class Owners:
    """Whose each recording is. A wrong guess would put a person on two sides, so in doubt the answer is ''."""

    def __init__(self, listings: Sequence[Listing], source: SeizureSource, alone: bool) -> None:
        self.root, self.depth, self.alone = source.folder, source.patient_depth, alone
        self.listed: dict[Path, set[str]] = defaultdict(set)
        """The patients that lists name, for each recording and for each folder above one."""
        for listing in listings:
            for path in (listing.path, *listing.path.parents) if listing.patient else ():
                self.listed[path].add((listing.patient or "").casefold())
        self.by_summary = {own.path.parent for own in listings if own.clock}

    def of(self, path: Path, header_code: str) -> str:
        if len(named := self.listed.get(path, set())) > 1:
            raise UserError(f"The seizure lists give {path} to {some_of(sorted(named))}. Name one patient.")
        folders = path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()
        if named or not folders:
            return min(named) if named else self._at_the_top(path, header_code.casefold())
        home = folders[: self.depth or len(folders)]
        for level in range(len(home), 0 if self.depth is None else len(home) - 1, -1):
            if neighbours := self.listed.get(self.root.joinpath(*home[:level])):
                # A folder above may hold other patients too, unless it bears this one's name.
                own = min(neighbours)
                sure = len(neighbours) == 1 and (level == len(home) or own in home[level - 1].casefold())
                return own if sure else ""
        if len(folders) > 1 and self.depth is None:
            raise UserError(
                f"{path} is {len(folders)} folders deep, and no list says whose it is. Set patient_depth to the level "
                f"that names the patient: 1 is '{folders[0]}', 2 is '{folders[1]}'."
            )
        return home[-1].casefold()

    def _at_the_top(self, path: Path, code: str) -> str:
        """One patient's summary, or else the EDF+ header, unless that could give a listed patient a second id."""
        known = self.listed.get(self.root, set())
        if len(known) == 1 and self.root in self.by_summary:
            return min(known)
        if code not in ("", "x") and (code in known or not known):
            return code
        return path.stem.casefold() if self.alone else ""

"""Telling readers which patients withdrew, and noting which ids they came across."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

_UNBC_ID = re.compile(r"(\d{3})-([a-z]{2}\1)")
_ID_AS_FLOAT = re.compile(r"(\d+)\.0")


def names_of(patient: str) -> set[str]:
    """List the names that an id goes by: UNBC's 042-ll042 is also either half, and a table's 7.0 is also 7."""
    patient = patient.casefold()
    match = _UNBC_ID.fullmatch(patient) or _ID_AS_FLOAT.fullmatch(patient)
    return {patient, *(match.groups() if match else ())}


@dataclass
class Withdrawals:
    """The withdrawn patients of one data set, while it is read. All ids are in lower case."""

    listed: frozenset[str] = frozenset()
    unreadable_folders: frozenset[str] = frozenset()
    """The names of the folders among the data that this user may not list."""
    same_person: dict[str, str] = field(default_factory=dict)
    """For each id of a withdrawn person who has several, the one that stands for them."""
    implied: set[str] = field(default_factory=set)
    """Ids that the site's settings tie to a withdrawn person. Like the listed ones, each must name somebody."""
    seen: set[str] = field(default_factory=set)
    """Every id in the data, withdrawn or not, whatever the job makes of it."""

    @property
    def ids(self) -> list[str]:
        return sorted({*self.listed, *self.same_person})

    def covers(self, name: str | None) -> bool:
        """Tell whether a name, which need not be a patient's, is that of one who withdrew."""
        if not (name and self.listed):
            return False
        return any(alias in self.listed or alias in self.same_person for alias in names_of(name))

    def excludes(self, patient: str | None) -> bool:
        """Note that the data has this patient, and tell whether to leave them out."""
        if patient:
            self.seen.add(patient.casefold())
        return self.covers(patient)

    def skips_folder(self, name: str) -> bool:
        """Tell whether this is a withdrawn patient's folder that has been locked."""
        if name not in self.unreadable_folders:
            return False
        return any(self.covers(patient) and self.excludes(patient) for patient in (name, name.removeprefix("sub-")))

    def join(self, ids: Collection[str]) -> None:
        """Withdraw all of one person's ids if any of them is withdrawn."""
        if any(map(self.covers, ids)):
            self.same_person |= dict.fromkeys(ids, min(ids))


_active: ContextVar[Withdrawals] = ContextVar("withdrawals")


@contextmanager
def applying(withdrawals: Withdrawals) -> Iterator[None]:
    """Hand `withdrawals` to the readers inside, through a plugin's `read` that knows nothing of them."""
    token = _active.set(withdrawals)
    try:
        yield
    finally:
        _active.reset(token)


def active_withdrawals() -> Withdrawals:
    return _active.get(Withdrawals())

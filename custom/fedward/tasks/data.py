"""A site's data once read: records that point into the cache."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from fedward.core.errors import UserError, some_of
from fedward.core.settings import AnyCase, Settings
from fedward.tasks.cache import Entry
from fedward.tasks.snapshot import Snapshot

SYNTHETIC_MARKER = "SYNTHETIC.txt"
Notes = defaultdict[str, list[str]]


class Source(Settings):
    """Where a site's data is. A task subclasses this with what only the site can know about it."""

    path: Path = Field(description="A folder in a known layout, or a manifest.")
    name: Annotated[str, AnyCase] | None = Field(
        None, pattern=r"^\w[\w-]{0,63}$", description="Names the privacy ledger; null is the task's name."
    )
    withdrawn: tuple[str, ...] = Field((), description="Patients who withdrew consent.")

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def synthetic(self) -> bool:
        return any((folder / SYNTHETIC_MARKER).exists() for folder in (self.folder, *self.folder.parents))


@dataclass(frozen=True)
class Record:
    """The smallest piece that a split moves: an image, a clip, or a stretch of a recording."""

    entry: Entry
    samples: int = 1
    patient: str | None = None
    links: tuple[str, ...] = ()
    """Records that share a link, such as a sequence or their pixels, stay on one side of a split."""

    @property
    def keys(self) -> tuple[str, ...]:
        """All that ties it to other records, the widest first."""
        return self.links if self.patient is None else (f"patient:{self.patient.casefold()}", *self.links)

    @property
    def classes(self) -> np.ndarray:
        """Each sample's class, as an index into the task's `class_names`."""
        return np.zeros(self.samples, int)

    @property
    def episodes(self) -> list[Hashable]:
        """For each sample, the occasion that it shows, such as a video or the time before one seizure."""
        return [self.links[0] if self.links else self.entry.path] * self.samples

    def divided(self, parts: np.ndarray) -> dict[int, Self]:
        """A record for each of the numbers in `parts`, which has one for each sample."""
        if (parts == parts[0]).all():
            return {int(parts[0]): self}
        return self._divided({int(part): parts == part for part in np.unique(parts)})

    def _divided(self, masks: dict[int, np.ndarray]) -> dict[int, Self]:
        raise UserError("This task's records cannot be cut into their samples. Split by patient.")


@dataclass(frozen=True)
class Dataset:
    records: list[Record]
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, what was left out. It names files, so it stays at the site."""
    details: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    snapshot: Snapshot = field(default_factory=Snapshot, kw_only=True, repr=False, compare=False)

    def is_current(self) -> bool:
        """Tell whether its files and lists of withdrawals are as they were before it was read. No file is opened."""
        return self.snapshot.is_current()

    def require_samples(self, source: Source) -> None:
        if not self.records:
            reasons = "".join(f"\n{reason}: {some_of(names, 3)}" for reason, names in self.skipped.items())
            raise UserError(f"{source.path} gives no labelled samples.{reasons}")

    def describe(self) -> dict[str, Any]:
        patients = {record.patient.casefold() for record in self.records if record.patient is not None}
        return {
            "samples": sum(record.samples for record in self.records),
            "patients": len(patients),
            **self.details,
            "skipped": self.skipped,
        }

"""What a seizure list says about one recording."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

DAY = 86_400


class Seizure(NamedTuple):
    """In seconds since its recording began. `end` is None where only the onset is known."""

    onset: float
    end: float | None


@dataclass
class Listing:
    path: Path
    """The recording, which need not exist: an absent file's seizures still bear on its neighbours."""
    patient: str | None = None
    seizures: list[Seizure] = field(default_factory=list)
    unclear: list[Seizure] = field(default_factory=list)
    """Events that may be seizures."""
    seconds: float = 0
    start: float | None = None
    clock: str | None = None
    """Names the count of seconds that `start` is on, where the list gives times of day and no dates."""
    doubt: str | None = None
    """Why the list cannot be trusted for this recording."""
    label: int | None = None
    """The class of the whole recording, where a manifest gives one."""

"""What a recording says about itself, short of its samples."""

from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel

from fedward.tasks.seizure.montage import Signal


class Piece(NamedTuple):
    """A stretch without a gap."""

    stored_at: float
    seconds: float
    onset: float
    """Since the recording began. After a gap of known length, this is later than `stored_at`."""
    after_unknown_gap: bool = False


class Annotation(NamedTuple):
    onset: float
    seconds: float
    text: str


class Survey(BaseModel):
    signals: list[Signal] = []
    pieces: list[Piece] = []
    start: float | None = None
    annotations: list[Annotation] | None = None
    """None where the format has no place for them."""
    patient_code: str = ""
    truncated: bool = False
    fault: str | None = None

    @property
    def seconds(self) -> float:
        return self.pieces[-1].onset + self.pieces[-1].seconds if self.pieces else 0


def seconds_of(moment: datetime) -> float:
    """A time without a zone is taken as it stands, so that this machine's own zone cannot shift it."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

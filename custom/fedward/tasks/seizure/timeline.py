"""A patient's recordings and seizures in time, and the labels that follow from them for certain."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedward.tasks.data import Notes
from fedward.tasks.seizure.columns import WINDOW_SECONDS
from fedward.tasks.seizure.job import SeizureJob
from fedward.tasks.seizure.listings import DAY

INTERICTAL, PREICTAL, UNLABELLED = 0, 1, -1
DATED = "dated"
TOLERANCE = 2

Interval = tuple[float, float]


@dataclass
class Span:
    """One recording, present or only listed. Its own times count from its start."""

    path: Path
    seconds: float
    seizures: list[Interval] = field(default_factory=list)
    unclear: list[Interval] = field(default_factory=list)
    """Where a seizure may be."""
    breaks: list[float] = field(default_factory=list)
    """Where the recording paused for an unknown time."""
    header_start: float | None = None
    listed_start: float | None = None
    listed_clock: str | None = None
    label: int | None = None


class Place(NamedTuple):
    """Times on one clock can be compared. Nothing is known between two clocks."""

    clock: str
    start: float


def place_spans(spans: Sequence[Span], notes: Notes) -> dict[Path, Place]:
    """A span whose time is missing or contradicted is on a clock of its own."""
    places = {span.path: Place(DATED, span.header_start) for span in spans if span.header_start is not None}
    if _overlapping(spans, places) and any(span.listed_start is not None for span in spans):
        places = {}  # the headers were anonymised, and the list knows better
    headers = dict(places)
    for clock in dict.fromkeys(span.listed_clock for span in spans if span.listed_start is not None):
        listed = [span for span in spans if span.listed_clock == clock and span.listed_start is not None]
        for span, place in _by_list(listed, clock, headers):
            places.pop(span.path, None)
            if place:
                places[span.path] = place
            else:
                notes["placed alone in time, as its header and its list disagree"].append(span.path.name)
    overlapping = _overlapping(spans, places)
    _share_doubts([span for span in spans if span.path in overlapping], places)
    for path in overlapping:
        notes["placed alone in time, as it overlaps another recording"].append(path.name)
        del places[path]
    for span in spans:
        if len(spans) > 1 and span.header_start is None and span.listed_start is None:
            notes["placed alone in time, as its start is unknown"].append(span.path.name)
    return {span.path: places.get(span.path, Place(str(span.path), 0)) for span in spans}


def _by_list(
    spans: Sequence[Span], clock: str | None, headers: dict[Path, Place]
) -> Iterator[tuple[Span, Place | None]]:
    """Places from a list. Where it has only times of day, headers that agree with it supply the dates."""
    starts = {span.path: span.listed_start or 0 for span in spans}
    shifts = {path: headers[path].start - start for path, start in starts.items() if path in headers}
    # Anonymising may have moved all of a patient's headers by one amount, so only their differences count.
    usual = Counter(round(shift) % DAY for shift in shifts.values()).most_common(1)
    agreeing = {p: s for p, s in shifts.items() if abs((s - usual[0][0] + DAY / 2) % DAY - DAY / 2) <= TOLERANCE}
    adds_dates = clock is not None and bool(agreeing) and clock not in map(str, starts)
    shift = next(iter(agreeing.values())) if adds_dates else 0
    for span in spans:
        shift = agreeing.get(span.path, shift) if adds_dates else 0
        place = Place(DATED if adds_dates else clock or DATED, starts[span.path] + shift)
        yield span, None if span.path in shifts and span.path not in agreeing else place


def _share_doubts(spans: Sequence[Span], places: dict[Path, Place]) -> None:
    """An exported clip overlaps its long recording, which then holds the same seizure without saying so.

    Files that start at the same moment are more likely anonymised than copies.
    """
    events = [(places[span.path], event) for span in spans for event in span.seizures]
    for span in spans:
        own = places[span.path]
        moved = (
            (a + at.start - own.start, b + at.start - own.start)
            for at, (a, b) in events
            if at.clock == own.clock and at != own
        )
        span.unclear += [
            (a, b)
            for a, b in moved
            if b >= 0 and a <= span.seconds and not any(x <= b and a <= y for x, y in span.seizures)
        ]


def _overlapping(spans: Sequence[Span], places: dict[Path, Place]) -> Collection[Path]:
    found: dict[Path, None] = {}
    latest: dict[str, tuple[float, Path]] = {}
    for span in sorted((span for span in spans if span.path in places), key=lambda span: places[span.path]):
        clock, start = places[span.path]
        end, other = latest.get(clock, (-np.inf, span.path))
        if start < end - TOLERANCE:
            found |= dict.fromkeys((other, span.path))
        latest[clock] = max((end, other), (start + span.seconds, span.path))
    return found.keys()


class Timeline:
    def __init__(self, spans: Sequence[Span], job: SeizureJob, notes: Notes) -> None:
        self.spans, self.places = spans, place_spans(spans, notes)
        self.preictal, self.postictal = 60 * job.preictal_minutes, 60 * job.postictal_minutes
        self.margin = 60 * job.interictal_margin_minutes
        self._events: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def label(self, path: Path, onsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For windows of one recording: each one's label, and for a preictal one the onset that it comes before."""
        clock, start = self.places[path]
        if clock not in self._events:
            self._events[clock] = self._events_on(clock)
        seizures, unclear, breaks = self._events[clock]
        begins = (start + onsets)[:, None]
        ends, events = begins + WINDOW_SECONDS, np.vstack([seizures, unclear])

        def near(before: float, after: float) -> np.ndarray:
            return ((ends > events[:, 0] - before) & (begins < events[:, 1] + after)).any(1)

        coming = np.where(seizures[:, 0] >= ends, seizures[:, 0], np.inf).min(1, initial=np.inf)
        unbroken = ~((breaks >= ends) & (breaks <= coming[:, None])).any(1)
        preictal = (coming - begins[:, 0] <= self.preictal) & unbroken & ~near(0, self.postictal)
        interictal = ~near(max(self.margin, self.preictal), max(self.margin, self.postictal))
        return np.select([preictal, interictal], [PREICTAL, INTERICTAL], UNLABELLED).astype(np.int8), coming

    def _events_on(self, clock: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = sorted(
            ((self.places[s.path].start, s) for s in self.spans if self.places[s.path].clock == clock),
            key=itemgetter(0),
        )
        seizures = [(start + a, start + b) for start, span in own for a, b in span.seizures]
        unclear = [(start + a, start + b) for start, span in own for a, b in span.unclear]
        unclear += self._room_for_unplaced(clock, [(start, start + span.seconds) for start, span in own])
        breaks = [start + moment for start, span in own for moment in span.breaks]
        return np.reshape(seizures, (-1, 2)), np.reshape(unclear, (-1, 2)), np.array(breaks)

    def _room_for_unplaced(self, clock: str, covered: Sequence[Interval]) -> list[Interval]:
        """A recording on another clock could lie in any gap of this one that is long enough, with its seizures."""
        others = [s for s in self.spans if self.places[s.path].clock != clock and (s.seizures or s.unclear)]
        if not others:
            return []
        head = min(begin for span in others for begin, _ in span.seizures + span.unclear)
        tail = max(0, min(span.seconds - end for span in others for _, end in span.seizures + span.unclear))
        gaps = zip([-np.inf, *(end for _, end in covered)], [*(begin for begin, _ in covered), np.inf], strict=True)
        shortest = min(span.seconds for span in others)
        return [(begin + head, end - tail) for begin, end in gaps if end - begin >= max(shortest, TOLERANCE)]

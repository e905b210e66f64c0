"""Joining a site's recordings and seizure lists into each patient's spans."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedward.core.errors import UserError
from fedward.tasks.data import Notes
from fedward.tasks.seizure.annotations import annotated_seizures
from fedward.tasks.seizure.job import SeizureSource
from fedward.tasks.seizure.listings import DAY, Listing, Seizure
from fedward.tasks.seizure.lists import Lists
from fedward.tasks.seizure.people import Owners, people
from fedward.tasks.seizure.survey import Survey
from fedward.tasks.seizure.timeline import TOLERANCE, Interval, Span
from fedward.tasks.withdrawal.patients import active_withdrawals


def spans_by_patient(
    surveys: Mapping[Path, Survey], lists: Lists, source: SeizureSource, notes: Notes
) -> dict[str, list[Span]]:
    """Gather the spans of each patient who has not withdrawn."""
    by_path: dict[Path, list[Listing]] = defaultdict(list)
    for listing in lists.listings:
        by_path[listing.path].append(listing)
    # By name, except that a list of clock times has its own order: chb02_16+ follows chb02_16.
    paths = dict.fromkeys([*(own.path for own in lists.listings if own.clock), *sorted({*surveys, *by_path})])
    owners = Owners(lists.listings, source, alone=len(surveys) == 1)
    patients = {path: owners.of(path, surveys.get(path, Survey()).patient_code) for path in paths}
    withdrawals = active_withdrawals()
    unread = {table: _sole_patient_beside(table, patients, source) for table in lists.unread}
    unread = {table: patient for table, patient in unread.items() if not withdrawals.covers(patient)}
    patients = {path: patient for path, patient in patients.items() if not withdrawals.excludes(patient)}
    person = people(source, set(patients.values()) - {""})
    listed = {patients[path] for path in by_path if path in patients}
    # A recording without a seizure note is seizure-free only where its patient is seen to get such notes.
    annotated = {
        person.get(patient)
        for path, patient in patients.items()
        if path in surveys and path not in by_path and annotated_seizures(surveys[path].annotations or [])[0]
    }
    if unread:
        notes["not read: no UTF-8 table with the columns file, onset and end"] = [path.name for path in unread]
    spans: dict[str, list[Span]] = defaultdict(list)
    for path, patient in patients.items():
        survey = surveys.get(path, Survey())
        may_be_in_unread = patient not in listed and any(owner in (None, patient) for owner in unread.values())
        in_table = any(path.is_relative_to(table.parent) for table in lists.tables) and not may_be_in_unread
        in_notes = person.get(patient) in annotated and survey.annotations is not None
        span = _span_of(
            path, by_path.get(path, []), survey, source.unlisted_seizure_free or in_table or in_notes, notes
        )
        if patient:
            spans[patient].append(span)
        elif span.seizures:
            raise UserError(f"Nothing says whose {path} is. Give each patient a folder, or list it with a patient.")
        else:
            notes["left out: nothing says whose it is. Give each patient a folder, or list it"].append(path.name)
    merged: dict[str, list[Span]] = defaultdict(list)
    for name in spans:
        merged[person[name]] += spans[name]
    return dict(sorted(merged.items()))


def _sole_patient_beside(table: Path, patients: Mapping[Path, str], source: SeizureSource) -> str | None:
    """Find the patient in whose folder a table lies. None where it could be about anybody."""
    below = {patient for path, patient in patients.items() if path.is_relative_to(table.parent)}
    return min(below) if len(below) == 1 and table.parent != source.folder else None


def _span_of(path: Path, listings: Sequence[Listing], survey: Survey, seizure_free: bool, notes: Notes) -> Span:
    """`seizure_free` says whether a recording that no list covers has no seizures but those annotated in it."""
    span = Span(path, max([survey.seconds, *(listing.seconds for listing in listings)]), header_start=survey.start)
    span.breaks = [piece.onset for piece in survey.pieces if piece.after_unknown_gap]
    doubts = [listing.doubt for listing in listings if listing.doubt]
    for listing in listings:
        span.label = listing.label
        if listing.start is not None:
            span.listed_start, span.listed_clock = listing.start, listing.clock
        if listing.clock == str(path) and _disagree(survey.start, listing.start):
            doubts.append("its header and its list start at different times of day")
    annotated, unclear = annotated_seizures(survey.annotations or [])
    seizures = [seizure for listing in listings for seizure in listing.seizures] if listings else annotated
    if not (listings or annotated or seizure_free):
        doubts.append("no seizure list covers it. List it, or set unlisted_seizure_free")
    if not span.seconds:
        span.seconds = max((seizure.end or seizure.onset for seizure in seizures), default=0)
    span.seizures = _merged(_checked(seizure, span, doubts, notes) for seizure in seizures)
    unclear += [s for s in annotated if not any(a - 60 <= s.onset <= b for a, b in span.seizures)]
    unclear += [event for listing in listings for event in listing.unclear]
    has_notes = bool(unclear)
    unclear += [seizure for seizure in seizures if seizure.end is None]
    span.unclear = [(onset, span.seconds if end is None else end) for onset, end in unclear]
    if has_notes:
        notes["time left out around a note that may mark an unlisted seizure"].append(path.name)
    for doubt in dict.fromkeys(doubts):
        notes[f"left out: {doubt}"].append(path.name)
        span.seizures, span.unclear = [], [(0, span.seconds)]
    return span


def _disagree(header: float | None, time_of_day: float | None) -> bool:
    if header is None or time_of_day is None:
        return False
    return abs((header - time_of_day + DAY / 2) % DAY - DAY / 2) > TOLERANCE


def _checked(seizure: Seizure, span: Span, doubts: list[str], notes: Notes) -> Interval:
    onset, end = seizure
    if not 0 <= onset <= span.seconds:
        doubts.append("a seizure starts outside it")
    elif end is None:
        notes["left out after a seizure that has no end"].append(span.path.name)
    elif end < onset:
        doubts.append("a seizure ends before it starts")
    elif end > span.seconds + TOLERANCE:
        notes["a seizure ends after the recording; only its onset is trusted"].append(span.path.name)
    return onset, onset if end is None else end


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    """A list may give one seizure twice, or once for each channel."""
    merged: list[Interval] = []
    for onset, end in sorted(intervals):
        if merged and onset <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((onset, end))
    return merged

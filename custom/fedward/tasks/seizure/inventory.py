"""Finding a site's recordings and seizure lists, and joining them into each patient's spans."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedward.core.errors import UserError, some_of
from fedward.core.tables import has_columns
from fedward.tasks.data import Notes
from fedward.tasks.seizure import table_lists, text_lists
from fedward.tasks.seizure.annotations import annotated_seizures
from fedward.tasks.seizure.job import SeizureSource
from fedward.tasks.seizure.listings import DAY, Listing, Seizure
from fedward.tasks.seizure.people import people
from fedward.tasks.seizure.survey import Survey
from fedward.tasks.seizure.timeline import TOLERANCE, Interval, Span


def is_seizure_table(path: Path) -> bool:
    tabular = path.suffix.lower() in (".csv", ".tsv", ".txt")
    return tabular and has_columns(path, table_lists.LIST_COLUMNS, table_lists.LIST_ALIASES)


def is_list(path: Path) -> bool:
    named = text_lists.CHBMIT_NAME.fullmatch(path.name) or text_lists.SIENA_NAME.fullmatch(path.name)
    return bool(named) or is_seizure_table(path)


def read_lists(files: Sequence[Path], recordings: Sequence[Path]) -> tuple[list[Listing], list[Path]]:
    """All listings, and the folders in which a table of seizures vouches for the recordings that it omits."""
    listings, vouched = table_lists.read_bids(files, recordings), []
    for path in files:
        if match := text_lists.CHBMIT_NAME.fullmatch(path.name):
            listings += text_lists.read_chbmit(path, match[1])
        elif match := text_lists.SIENA_NAME.fullmatch(path.name):
            listings += text_lists.read_siena(path, match[1])
        elif path.suffix.lower() == ".csv_bi":
            listings += table_lists.read_tusz(path)
        elif not path.name.startswith("sub-") and not path.with_suffix(".csv_bi").exists() and is_seizure_table(path):
            listings += _located(table_lists.read_seizure_table(path), path, recordings)
            vouched.append(path.parent)
    by_name = {str(path).casefold(): path for path in recordings}
    for listing in listings:
        listing.path = by_name.get(str(listing.path).casefold(), listing.path)
    return listings, vouched


def _located(listings: list[Listing], table: Path, recordings: Iterable[Path]) -> list[Listing]:
    """A bare name will do. A misspelt one is an error, as it would leave its file looking seizure-free."""
    by_name = defaultdict(list)
    for path in recordings:
        for name in (str(path), path.name, path.stem, str(path.with_suffix(""))):
            by_name[name.casefold()].append(path)
    for listing in listings:
        bare = listing.path.name.casefold() if listing.path.parent == table.parent else ""
        found = by_name.get(str(listing.path).casefold()) or by_name.get(bare, [])
        found = [path for path in found if path.parent.name == listing.patient] or found
        if len(found) != 1:
            fits = f"fits {some_of(found)}" if found else "is not among the recordings"
            raise UserError(f"{table} names {listing.path.name}, which {fits}. Give its path from the table's folder.")
        listing.path = found[0]
    return listings


def spans_by_patient(
    surveys: Mapping[Path, Survey],
    listings: Sequence[Listing],
    vouched: Sequence[Path],
    source: SeizureSource,
    notes: Notes,
) -> dict[str, list[Span]]:
    root = source.folder
    by_path: dict[Path, list[Listing]] = defaultdict(list)
    by_folder: dict[Path, set[str]] = defaultdict(set)
    for listing in listings:
        by_path[listing.path].append(listing)
        if listing.patient and not (listing.path.parent == root and vouched):
            by_folder[listing.path.parent].add(listing.patient.casefold())
    # A recording without a seizure note is seizure-free only where the site is seen to keep such notes.
    annotates = any(annotated_seizures(s.annotations or [])[0] for path, s in surveys.items() if path not in by_path)
    spans: dict[str, list[Span]] = defaultdict(list)
    # By name, except that a list of clock times has its own order: chb02_16+ follows chb02_16.
    for path in dict.fromkeys(
        [*(listing.path for listing in listings if listing.clock), *sorted({*surveys, *by_path})]
    ):
        own, survey = by_path.get(path, []), surveys.get(path, Survey())
        in_table = any(path.is_relative_to(folder) for folder in vouched)
        seizure_free = source.unlisted_seizure_free or in_table or (annotates and survey.annotations is not None)
        span = _span_of(path, own, survey, seizure_free, notes)
        patient = _patient_of(path, own, survey, root, by_folder.get(path.parent, set()))
        if patient := patient or (path.stem.casefold() if len(surveys) == 1 else ""):
            spans[patient].append(span)
        elif span.seizures:
            raise UserError(f"Nothing says whose {path} is. Give each patient a folder, or list it with a patient.")
        else:
            notes["left out: nothing says whose it is. Give each patient a folder"].append(path.name)
    merged: dict[str, list[Span]] = defaultdict(list)
    for name, person in people(source, spans).items():
        merged[person] += spans[name]
    return dict(sorted(merged.items()))


def _patient_of(path: Path, listings: Sequence[Listing], survey: Survey, root: Path, neighbours: set[str]) -> str:
    """From its list; or the one patient listed in its folder; or the top folder that it is in; or its EDF+ header."""
    listed = {listing.patient.casefold() for listing in listings if listing.patient}
    if len(listed) > 1:
        raise UserError(f"The seizure lists give {path} to {some_of(sorted(listed))}. Name one patient.")
    if listed or len(neighbours) == 1:
        return min(listed or neighbours)
    if path.parent != root and path.is_relative_to(root):
        return path.relative_to(root).parts[0].casefold()
    return "" if survey.patient_code.upper() == "X" else survey.patient_code.casefold()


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
    span.unclear = [(onset, span.seconds if end is None else end) for onset, end in unclear]
    if unclear:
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
    return onset, span.seconds if end is None else end


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    """A list may give one seizure twice, or once for each channel."""
    merged: list[Interval] = []
    for onset, end in sorted(intervals):
        if merged and onset <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((onset, end))
    return merged

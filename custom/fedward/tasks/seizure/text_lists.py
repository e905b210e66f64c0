"""The seizure lists of CHB-MIT and Siena, which are lines of `key: value`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedward.core.errors import UserError
from fedward.core.files import read_text
from fedward.tasks.seizure.listings import DAY, Listing, Seizure

CHBMIT_NAME = re.compile(r"(.+)-summary\.txt", re.IGNORECASE)
SIENA_NAME = re.compile(r"seizures-list-(.+)\.txt", re.IGNORECASE)
_MOST_BYTES = 2**24
_OVERLAP_TOLERANCE = 60

Fields = list[tuple[str, str]]


def _files(path: Path) -> Iterator[tuple[Path, Fields]]:
    """Each file that the list names, with the lines that follow. Keys lose their numbers, which are not reliable."""
    blocks: list[tuple[str, Fields]] = []
    for line in read_text(path, _MOST_BYTES).splitlines():
        key, _, value = line.partition(":")
        key = " ".join(re.sub(r"\d+", "", key).lower().split())
        if key == "file name":
            blocks.append((value.strip(), []))
        elif blocks:
            blocks[-1][1].append((key, value.strip()))
    if not blocks:
        raise UserError(f"{path} names no recording. Each needs a line 'File Name: …'.")
    return ((path.parent / name, fields) for name, fields in blocks)


def _values(fields: Fields, *keys: str) -> list[str]:
    return [value for key, value in fields if key in keys]


def _clock_time(text: str) -> int:
    """Hours run past 24 in CHB-MIT."""
    parts = re.fullmatch(r"([0-3]?\d)[:.]([0-5]\d)[:.]([0-5]\d)", text)
    if not parts:
        raise ValueError(f"'{text}' is not a time of day")
    return (int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3])) % DAY


def _seconds(text: str) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?|\d+,\d\d?)\s*(seconds?|secs?|s)?", text, re.IGNORECASE)
    if not parts:
        raise ValueError(f"'{text}' is not a number of seconds")
    return float(parts[1].replace(",", "."))


def _seizure_times(fields: Fields) -> list[tuple[str, str]]:
    starts, ends = (_values(fields, f"seizure {edge} time", f"{edge} time") for edge in ("start", "end"))
    if len(starts) != len(ends):
        raise ValueError("a seizure lacks its start or its end")
    return list(zip(starts, ends, strict=True))


def read_chbmit(path: Path, patient: str) -> list[Listing]:
    """Files are in order of time, so each starts at the first such time of day after the one before."""
    listings, previous_end = [], 0.0
    for file, fields in _files(path):
        listing = Listing(file, patient)
        listings.append(listing)
        try:
            for start, end in zip(_values(fields, "file start time"), _values(fields, "file end time"), strict=False):
                since = (_clock_time(start) - previous_end + _OVERLAP_TOLERANCE) % DAY - _OVERLAP_TOLERANCE
                listing.start, listing.seconds = previous_end + since, (_clock_time(end) - _clock_time(start)) % DAY
                # chb17a, b and c are stays with unknown days between them.
                listing.clock, previous_end = str(file).rpartition("_")[0], listing.start + listing.seconds
            listing.seizures = [Seizure(_seconds(start), _seconds(end)) for start, end in _seizure_times(fields)]
            if (counts := _values(fields, "number of seizures in file")) != [str(len(listing.seizures))]:
                raise ValueError(f"it counts {' '.join(counts) or 'no'} seizures and times {len(listing.seizures)}")
        except ValueError as error:
            listing.doubt = f"{path.name}: {error}"
    return listings


def read_siena(path: Path, patient: str) -> list[Listing]:
    """Every header has the same date, so each file is on a clock of its own."""
    listings: dict[Path, Listing] = {}
    for file, fields in _files(path):
        listing = listings.setdefault(file, Listing(file, patient, clock=str(file)))
        try:
            starts = {_clock_time(text) for text in _values(fields, "registration start time")}
            if len(starts := starts | ({int(listing.start)} if listing.start is not None else set())) != 1:
                raise ValueError("it gives no single start for the registration")
            listing.start = start = starts.pop()
            for end in _values(fields, "registration end time"):
                listing.seconds = (_clock_time(end) - start) % DAY
            for first, last in _seizure_times(fields):
                onset = (_clock_time(first) - start) % DAY
                listing.seizures.append(Seizure(onset, onset + (_clock_time(last) - _clock_time(first)) % DAY))
            if not listing.seizures:
                raise ValueError("it names the file and times no seizure")
        except ValueError as error:
            listing.doubt = f"{path.name}: {error}"
    return list(listings.values())

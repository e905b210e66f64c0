"""Seizure lists that are tables: BIDS, TUSZ, a plain list of file, onset and end, and a manifest of labelled clips."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from math import isnan
from pathlib import Path
from typing import Any

import dateutil.parser

from fedward.core.errors import UserError, some_of
from fedward.core.files import read_text
from fedward.core.tables import LINE, Table, read_table
from fedward.tasks.manifest import PATIENT_ALIASES, class_of, read_manifest
from fedward.tasks.seizure.annotations import annotated_seizures, is_seizure, mentions_seizure
from fedward.tasks.seizure.listings import Listing, Seizure
from fedward.tasks.seizure.survey import Annotation, seconds_of
from fedward.tasks.withdrawal.patients import active_withdrawals

CLASS_NAMES = {"interictal": 0, "preictal": 1}
LIST_COLUMNS = ("file", "onset")
LIST_ALIASES = {
    **PATIENT_ALIASES,
    **dict.fromkeys(["path", "filename", "file_name", "recording"], "file"),
    **dict.fromkeys(["start", "start_time", "onset_s", "onset_(s)", "seizure_start"], "onset"),
    **dict.fromkeys(["stop", "offset", "end_time", "stop_time", "end_s", "end_(s)", "seizure_end"], "end"),
}
_TUSZ_BACKGROUND = "bckg"


def _timed_rows(table: Table, onset: str, end: str) -> Iterator[tuple[dict[str, Any], Seizure | None]]:
    """Each row with its event, if it has an onset. `end` is a column of ends, or 'duration'."""
    for row, (start, stop) in zip(table.rows(), table.numbers([onset, end]).tolist(), strict=True):
        if end == "duration":
            stop = start + stop if stop else float("nan")
        yield row, None if isnan(start) else Seizure(start, None if isnan(stop) else stop)


def _add(listing: Listing, seizure: Seizure | None, table: Table, row: dict[str, Any]) -> None:
    if seizure:
        listing.seizures.append(seizure)
    else:
        listing.doubt = f"{table.path.name}, line {row[LINE]}: a seizure has no onset"


def bids_patient(path: Path) -> str | None:
    match = re.fullmatch(r"sub-([^_]+)_(.*_)?(eeg|events|scans)", path.stem)
    return match[1] if match else None


def read_bids(files: Sequence[Path], recordings: Sequence[Path]) -> list[Listing]:
    """A recording without an events file has no seizure. `scans.tsv` says when each began."""
    listings: dict[Path, Listing] = {}

    def listing_for(path: Path) -> Listing:
        stem = path.with_name(path.stem.rpartition("_")[0] + "_eeg")
        return listings.setdefault(stem, Listing(stem, bids_patient(path), seconds=_bids_seconds(stem)))

    for path in filter(bids_patient, recordings):
        listing_for(path).path = path
    for path in filter(bids_patient, files):
        if active_withdrawals().excludes(bids_patient(path)):
            continue
        if path.name.endswith("_events.tsv") and path.parent.name not in ("ecg", "emg", "mov", "func", "beh"):
            _read_bids_events(path, listing_for(path))
        elif path.name.endswith("_scans.tsv"):
            for row in read_table(path, ["filename"]).rows():
                if Path(row["filename"]).stem.endswith("_eeg"):
                    _set_start(listing_for(path.parent / row["filename"]), row.get("acq_time", ""), path, row[LINE])
    return list(listings.values())


def _bids_seconds(stem: Path) -> float:
    sidecar = stem.with_name(stem.name + ".json")
    try:
        return float(json.loads(read_text(sidecar, 2**20))["RecordingDuration"]) if sidecar.exists() else 0
    except (ValueError, KeyError, TypeError):  # optional, and needed only where the recording is absent
        return 0


def _read_bids_events(path: Path, listing: Listing) -> None:
    table = read_table(path, ["onset", "duration"])
    kinds = [column for column in ("eventtype", "event_type", "trial_type") if column in table.columns]
    if not kinds:
        raise UserError(f"{path} has no column eventType or trial_type to tell seizures from other events.")
    notes = []
    for row, event in _timed_rows(table, "onset", "duration"):
        text = next((row[kind] for kind in kinds if mentions_seizure(row[kind])), None)
        if text and event:
            notes.append(Annotation(event.onset, 0 if event.end is None else event.end - event.onset, text))
        elif text:
            _add(listing, event, table, row)
    listing.seizures, listing.unclear = annotated_seizures(notes)


def _set_start(listing: Listing, text: str, path: Path, line: int) -> None:
    if text.lower() not in ("", "n/a"):
        try:
            listing.start = seconds_of(_moment(text))
        except (ValueError, OverflowError) as error:
            raise UserError(
                f"{path}, line {line}: '{text}' is not a sure date and time. Write it as YYYY-MM-DDThh:mm:ss."
            ) from error


def _moment(text: str) -> datetime:
    """Any spelling that leaves no doubt which number is the day, and that has a date and a time."""
    year_first = bool(re.match(r"\d{4}", text))
    readings = {
        dateutil.parser.parse(text, default=datetime(2000 + other, 1, 1), dayfirst=other and not year_first)
        for other in (False, True)
    }
    if len(readings) > 1 or ":" not in text:
        raise ValueError(text)
    return readings.pop()


def tusz_patient(path: Path) -> str | None:
    session = re.fullmatch(r"(.+)_s\d+_t\d+", path.stem)
    return session[1] if session else None


def read_tusz(path: Path) -> list[Listing]:
    table = read_table(path, ["start_time", "stop_time", "label"])
    listing = Listing(path.with_suffix(".edf"), tusz_patient(path))
    for row, event in _timed_rows(table, "start_time", "stop_time"):
        if row["label"].lower() != _TUSZ_BACKGROUND:
            _add(listing, event, table, row)
    return [listing]


def read_seizure_table(path: Path) -> list[Listing]:
    """A row for each seizure. A row with no times, or with 0 and 0, says that its file has none."""
    table = read_table(path, LIST_COLUMNS, LIST_ALIASES)
    end = next((column for column in ("end", "duration") if column in table.columns), None)
    if end is None:
        raise UserError(f"{path} has no column 'end'. It needs: file, onset and end, in seconds.")
    listings: dict[str, Listing] = {}
    kind = _kind_column(table)
    for row, event in _timed_rows(table, "onset", end):
        if not row["file"]:
            raise UserError(f"{path}, line {row[LINE]} has no file.")
        file, patient = Path(os.path.normpath(path.parent / row["file"].replace("\\", "/"))), row.get("patient") or None
        listing = listings.setdefault(f"{patient}/{file}", Listing(file, patient))
        if (event is None and row[end].lower() in ("", "n/a")) or (
            event and not event.onset and not event.end and row[end]
        ):
            continue
        if event and kind and not is_seizure(row[kind]):
            listing.unclear.append(Seizure(event.onset, event.end or event.onset))
        else:
            _add(listing, event, table, row)
    return list(listings.values())


def _kind_column(table: Table) -> str | None:
    """The column that tells seizures from other events, if the table has more than seizures in it."""
    for column in ("type", "event", "event_type", "eventtype", "trial_type", "label"):
        kinds = sorted(set(table.text(column)) - {""}) if column in table.columns else []
        if any(map(is_seizure, kinds)):
            return column
        if len(kinds) > 1:
            raise UserError(
                f"{table.path}: the column '{column}' holds {some_of(kinds)}, so it is unclear which rows are "
                "seizures. Write 'seizure' in those, or rename the column if all of them are."
            )
    return None


def read_clips(path: Path) -> list[Listing]:
    rows = read_manifest(path, "label", {})
    return [Listing(row["path"], row["patient"], label=class_of(path, row, CLASS_NAMES)) for row in rows]

"""Ready-made feature tables: CSV, Parquet or NPZ, with the columns `patient` and `label`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from fedward.core.errors import UserError, some_of
from fedward.core.tables import MOST_BYTES, MOST_COLUMNS, column_name, has_columns, is_table, read_table
from fedward.tasks.cache import Cache, Decoded, Entry
from fedward.tasks.data import Dataset
from fedward.tasks.manifest import PATIENT_ALIASES, class_names
from fedward.tasks.seizure.columns import in_standard_order
from fedward.tasks.seizure.job import SeizureSource
from fedward.tasks.seizure.people import people
from fedward.tasks.seizure.table_lists import CLASS_NAMES
from fedward.tasks.seizure.windows import Windows, describe_patients
from fedward.tasks.withdrawal.patients import Withdrawals, active_withdrawals, names_of

REQUIRED = ("patient", "label")
ROWS_PER_RECORD = 50_000
_BINARY_SUFFIXES = (".parquet", ".npz")


@dataclass(frozen=True)
class _TableFile:
    path: Path
    ignored: tuple[str, ...]

    @property
    def files(self) -> tuple[Path]:
        return (self.path,)

    def features_among(self, columns: Sequence[str]) -> tuple[str, ...]:
        features = in_standard_order(set(columns) - {*REQUIRED, *self.ignored})
        if not 0 < len(features) <= MOST_COLUMNS:
            raise UserError(f"{self.path} has {len(features):,} feature columns. It needs 1 to {MOST_COLUMNS:,}.")
        return features


def is_feature_table(path: Path, columns: Sequence[str] = REQUIRED) -> bool:
    return path.suffix.lower() in _BINARY_SUFFIXES or (is_table(path) and has_columns(path, columns, PATIENT_ALIASES))


def read_unlabelled(path: Path, columns: Sequence[str]) -> np.ndarray:
    if path.suffix.lower() not in _BINARY_SUFFIXES:
        return read_table(path, columns).numbers(columns, pl.Float32)
    with _binary_frame(path, columns) as frame:
        return frame.select(pl.col(columns).cast(pl.Float32)).to_numpy(order="c", writable=True)


def read_feature_tables(paths: Sequence[Path], source: SeizureSource, cache: Cache) -> Dataset:
    ignored = tuple(map(column_name, source.ignore_columns))
    tables = _prepare([_TableFile(path, ignored) for path in paths], cache)
    damaged = [path.name for path in paths if path not in tables]
    paths, entries = list(tables), list(tables.values())
    columns = entries[0].facts["columns"] if entries else ()
    for path, entry in tables.items():
        if differing := sorted(set(columns) ^ set(entry.facts["columns"])):
            raise UserError(f"{paths[0]} and {path} differ in the columns {some_of(differing)}.")
    person = people(source, {patient for entry in entries for patient in entry.facts["patients"]})
    records = [record for entry in entries for record in _records(entry, person)]
    classes, counts = describe_patients(records)
    by_patient = {patient: {"interictal": own[0], "preictal": own[1]} for patient, own in sorted(counts.items())}
    incomplete = [f"{path.name}: {n}" for path, e in zip(paths, entries, strict=True) if (n := e.facts["incomplete"])]
    details = {"features": len(columns), "seizures": None, "classes": classes, "by_patient": by_patient}
    skipped = {"rows with a missing or infinite feature": incomplete} if incomplete else {}
    skipped |= {"not read: damaged, and named after a withdrawn patient": damaged} if damaged else {}
    return Dataset(list(records), skipped, details, tuple(columns))


def _prepare(tables: Sequence[_TableFile], cache: Cache) -> dict[Path, Entry]:
    """Cache each table without withdrawn patients' rows. One that is named after such a patient may be damaged."""
    withdrawals = active_withdrawals()
    withdrawn = withdrawals.ids
    if withdrawn:
        cache.forget(lambda entry: any(map(withdrawals.covers, entry.facts.get("patients", ()))))

    def owner(table: _TableFile) -> str | None:
        return next(filter(withdrawals.covers, (table.path.stem, table.path.parent.name)), None)

    recipe = {"withdrawn": withdrawn} if withdrawn else {}
    decode = partial(_decode, withdrawals=withdrawals)
    entries = cache.prepare(tables, decode, recipe, optional=lambda table: owner(table) is not None)
    for table, entry in zip(tables, entries, strict=True):
        left_out = [withdrawn[index] for index in entry.facts.get("withdrawn", ())]
        for patient in [owner(table)] if "fault" in entry.facts else [*entry.facts["patients"], *left_out]:
            withdrawals.excludes(patient)
    return {table.path: entry for table, entry in zip(tables, entries, strict=True) if "fault" not in entry.facts}


def _records(entry: Entry, person: dict[str, str]) -> list[Windows]:
    labels, records, start = entry.read("labels"), [], 0
    for patient, count in entry.facts["patients"].items():
        for first in range(start, start + count, ROWS_PER_RECORD):
            own = labels[first : min(first + ROWS_PER_RECORD, start + count)]
            channels = np.ones(len(own), np.int8)
            records.append(Windows(entry, len(own), person[patient], labels=own, channels=channels, first_row=first))
        start += count
    return records


def _decode(table: _TableFile, withdrawals: Withdrawals) -> Decoded:
    read = _read_binary if table.path.suffix.lower() in _BINARY_SUFFIXES else _read_text
    patients, labels, columns, features = read(table)
    patients = patients.fill_null("").str.strip_chars().str.to_lowercase()
    withdrawn = list(filter(withdrawals.covers, patients.unique()))
    kept = ~patients.is_in(withdrawn)
    known = class_names(CLASS_NAMES)
    classes = labels.fill_null("").str.strip_chars().str.to_lowercase().replace_strict(known, default=None)
    for problem, wrong in (("no patient", patients == ""), ("a label that is not 0 or 1", kept & classes.is_null())):
        if wrong.any():
            raise UserError(f"{table.path}: data row {wrong.arg_true()[0] + 1} has {problem}.")
    usable = kept.to_numpy() & np.isfinite(features).all(1)
    rows = pl.DataFrame({"patient": patients}).with_row_index().filter(usable)
    rows = rows.sort("patient", maintain_order=True)
    order = rows["index"].to_numpy()
    found = {name for patient in withdrawn for name in names_of(patient)}
    facts = {
        "columns": columns,
        "patients": dict(rows.group_by("patient", maintain_order=True).len().iter_rows()),
        "incomplete": int(kept.sum()) - len(order),
        "withdrawn": [index for index, name in enumerate(withdrawals.ids) if name in found],
    }
    return Decoded({"features": features[order], "labels": classes.gather(order).to_numpy().astype(np.int8)}, facts)


Contents = tuple[pl.Series, pl.Series, tuple[str, ...], np.ndarray]


def _read_text(file: _TableFile) -> Contents:
    table = read_table(file.path, REQUIRED, PATIENT_ALIASES)
    columns = file.features_among(table.columns)
    try:
        features = table.numbers(columns, pl.Float32)
    except UserError as error:
        raise UserError(f"{error} A column that is no feature can be named in ignore_columns.") from error
    return table.text("patient"), table.text("label"), columns, features


def _read_binary(file: _TableFile) -> Contents:
    with _binary_frame(file.path, REQUIRED) as frame:
        columns = file.features_among(frame.columns)
        if text := [
            name for name in columns if not (frame[name].dtype.is_numeric() or frame[name].dtype == pl.Boolean)
        ]:
            raise UserError(f"{file.path}: the columns {some_of(text)} are not numbers. Name them in ignore_columns.")
        features = frame.select(pl.col(columns).cast(pl.Float32)).to_numpy(order="c")
        return frame["patient"].cast(pl.String), frame["label"].cast(pl.String), columns, features


@contextmanager
def _binary_frame(path: Path, required: Sequence[str]) -> Iterator[pl.DataFrame]:
    is_npz = path.suffix.lower() == ".npz"
    try:
        if _unpacked_bytes(path, is_npz) > MOST_BYTES:
            raise UserError(f"{path} unpacks to over the limit of {MOST_BYTES // 2**30} GiB for a table.")
        frame = _npz_frame(path) if is_npz else pl.read_parquet(path, glob=False)
        frame = frame.drop("__index_level_0__", strict=False)  # pandas's row numbers
        frame = frame.rename(lambda name: PATIENT_ALIASES.get(column_name(name), column_name(name)))
        if missing := [name for name in required if name not in frame.columns]:
            raise UserError(f"{path} has no column {some_of(missing)}.")
        yield frame
    except (pl.exceptions.PolarsError, ValueError, EOFError, BadZipFile, MemoryError) as error:
        raise UserError(f"Cannot read {path} as a table: {str(error).splitlines()[0]}") from error


def _unpacked_bytes(path: Path, is_npz: bool) -> int:
    if is_npz:
        with ZipFile(path) as archive:
            return sum(part.file_size for part in archive.infolist())
    scan = pl.scan_parquet(path, glob=False)
    return 4 * len(scan.collect_schema()) * scan.select(pl.len()).collect().item()


def _npz_frame(path: Path) -> pl.DataFrame:
    """Each vector is a column. A matrix is a column for each of its own, named by `columns` if that is there."""
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    names = arrays.pop("columns", arrays.pop("feature_names", None))
    series = []
    for key, array in arrays.items():
        if array.ndim == 2:
            own = [f"{key}_{index}" for index in range(array.shape[1])] if names is None else names.tolist()
            series += [pl.Series(name, column) for name, column in zip(own, array.T, strict=True)]
        else:
            series.append(pl.Series(key, array))
    return pl.DataFrame(series)

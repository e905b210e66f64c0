"""The one reader of delimited tables and Excel sheets, as people really save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fedward.core import workbooks
from fedward.core.errors import UserError, some_of
from fedward.core.files import explaining_text_errors
from fedward.core.settings import THOUSANDS_OR_DECIMAL

MOST_BYTES = 8 * 2**30
MOST_COLUMNS = 10_000
MOST_LINE_LENGTH = 2**20
HEADER_SEARCH_LINES = 50
SEPARATORS = ",;\t|"
LINE = "#line"
_MISSING = ["", "n/a", "N/A", "NA", "#N/A"]
_UNPARSED = "#unparsed"
_PADDING = ' \t\r\xa0"'  # quotes too: after ", " the parser keeps them


@dataclass(frozen=True)
class Table:
    """Cells are trimmed text, so that the id 007 is not 7. An empty cell is ''."""

    path: Path
    columns: tuple[str, ...]
    separator: str
    cells: pl.LazyFrame

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each row by column name, with its line number under `LINE`."""
        return self._collect(self.cells).iter_rows(named=True)

    def text(self, column: str) -> pl.Series:
        return self._collect(self.cells.select(column)).to_series()

    def numbers(self, columns: Sequence[str], dtype: type[pl.DataType] = pl.Float64) -> np.ndarray:
        """The columns as a matrix, with NaN for a missing value."""
        values = pl.col(columns).str.replace("−", "-", literal=True)
        if self._has_decimal_commas(columns):
            values = values.str.replace(",", ".", literal=True)
        parsed = values.cast(dtype, strict=False)
        unparsed = pl.any_horizontal(parsed.is_null() & ~pl.col(columns).is_in(_MISSING)).alias(_UNPARSED)
        frame = self._collect(self.cells.select(parsed, unparsed))
        if frame[_UNPARSED].any():
            for column in columns:
                number = pl.col(column).str.replace_many(["−", ","], ["-", "."]).cast(pl.Float64, strict=False)
                self._refuse(column, number.is_null() & ~pl.col(column).is_in(_MISSING), "is not a number")
        return frame.drop(_UNPARSED).to_numpy(order="c", writable=True)

    def _has_decimal_commas(self, columns: Sequence[str]) -> bool:
        def anywhere(found: pl.Expr) -> bool:
            return bool(self._collect(self.cells.select(pl.any_horizontal(found).any())).item())

        cells = pl.col(columns)
        if not anywhere(cells.str.contains(",", literal=True)):
            return False
        could_be_thousands = cells.str.contains(THOUSANDS_OR_DECIMAL)
        sure = self.separator == ";" or anywhere(cells.str.contains(",", literal=True) & ~could_be_thousands)
        if not sure or anywhere(cells.str.contains(".", literal=True)):
            for column in columns:
                problem = "is ambiguous. Write numbers with one decimal mark and no thousands separator"
                self._refuse(column, pl.col(column).str.contains(",", literal=True), problem)
        return True

    def _refuse(self, column: str, wrong: pl.Expr, problem: str) -> None:
        for row in self._collect(self.cells.filter(wrong).head(1)).iter_rows(named=True):
            raise UserError(f"{self.path}, line {row[LINE]}: '{row[column]}' in column '{column}' {problem}.")

    def _collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"Cannot read {self.path} as a UTF-8 table: {cause}") from error


def column_name(text: str) -> str:
    """'Patient ID ' and 'patient-id' are both patient_id."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def read_table(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Table:
    """Read from the first line that names all `required` columns. `aliases` maps other spellings to ours."""
    opening = _opening(path, required, aliases or {})
    header_line, separator, names = _find_header(opening, required, aliases or {}, path)
    columns = tuple(name for name in names if name)
    if len(columns) > MOST_COLUMNS:
        raise UserError(f"{path} has {len(columns):,} columns. The limit is {MOST_COLUMNS:,}.")
    if len(set(columns)) < len(columns):
        twice = sorted({name for name in columns if columns.count(name) > 1})
        raise UserError(f"{path} has more than one column for {some_of(twice)}. Rename or remove one.")
    fields = [name or f"#unnamed{index}" for index, name in enumerate(names)]
    scan = pl.scan_csv(
        workbooks.sheet_text(path, opening.sheet, len(names)) if opening.sheet else path,
        has_header=False,
        skip_lines=header_line - 1,
        separator=separator,
        eol_char=opening.line_end,
        schema=dict.fromkeys(fields, pl.String),
        glob=False,
    )
    cells = (
        scan.with_row_index(LINE, offset=header_line)
        .select(LINE, pl.col(columns).str.strip_chars(_PADDING).fill_null(""))
        .filter(pl.col(LINE) > header_line, pl.any_horizontal(pl.col(columns) != ""))
    )
    return Table(path, columns, separator, cells)


def is_table(path: Path) -> bool:
    """A workbook with a CSV of its name beside it is taken to be that file's source."""
    if path.suffix.lower() in workbooks.SUFFIXES:
        return not any(path.with_suffix(own).exists() for own in (".csv", ".tsv", ".CSV", ".TSV"))
    return path.suffix.lower() in (".csv", ".tsv")


def has_columns(path: Path, required: Sequence[str], aliases: Mapping[str, str]) -> bool:
    """False too for a file that is no text at all."""
    try:
        return _has_header(_opening(path, required, aliases), required, aliases)
    except UserError as error:
        return isinstance(error, workbooks.SeveralSheets)


class _Opening(NamedTuple):
    lines: list[str]
    separators: str = workbooks.SEPARATOR
    line_end: str = "\n"
    sheet: str | None = None


def _opening(path: Path, required: Sequence[str], aliases: Mapping[str, str]) -> _Opening:
    if path.suffix.lower() in workbooks.OTHER_SUFFIXES:
        raise UserError(f"{path} is a kind of workbook that fedward does not read. Save it as .xlsx or as CSV.")
    if path.suffix.lower() in workbooks.SUFFIXES:
        sheet, lines = workbooks.find_sheet(
            path, HEADER_SEARCH_LINES, lambda own: _has_header(_Opening(own), required, aliases)
        )
        return _Opening(lines, sheet=sheet)
    with explaining_text_errors(path), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is over the limit of {MOST_BYTES // 2**30} GiB for a table.")
        lines = list(islice(iter(lambda: file.readline(MOST_LINE_LENGTH), ""), HEADER_SEARCH_LINES))
        return _Opening(lines, SEPARATORS, "\r" if file.newlines == "\r" else "\n")


def _has_header(opening: _Opening, required: Sequence[str], aliases: Mapping[str, str]) -> bool:
    with suppress(UserError):
        return bool(_find_header(opening, required, aliases))
    return False


def _find_header(
    opening: _Opening, required: Sequence[str], aliases: Mapping[str, str], path: Path | None = None
) -> tuple[int, str, list[str]]:
    closest: list[str] = []
    for number, line in enumerate(opening.lines, start=1):
        for separator in opening.separators:
            names = [aliases.get(name, name) for name in map(column_name, _split(line, separator))]
            if set(required) <= set(names):
                return number, separator, names
            closest = max(closest, names, key=lambda found: len(set(required) & set(found)))
    missing = ", ".join(f"'{name}'" for name in required if name not in closest)
    raise UserError(f"{path} has no column {missing}. It needs a header row with: {', '.join(required)}.")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []

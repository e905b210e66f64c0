"""The one reader of delimited tables, as people really save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedward.core.errors import UserError, some_of
from fedward.core.files import explaining_text_errors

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
        could_be_thousands = cells.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$")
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
    header_line, separator, line_end, names = _find_header(path, required, aliases or {})
    columns = tuple(name for name in names if name)
    if len(columns) > MOST_COLUMNS:
        raise UserError(f"{path} has {len(columns):,} columns. The limit is {MOST_COLUMNS:,}.")
    if len(set(columns)) < len(columns):
        twice = sorted({name for name in columns if columns.count(name) > 1})
        raise UserError(f"{path} has more than one column for {some_of(twice)}. Rename or remove one.")
    fields = [name or f"#unnamed{index}" for index, name in enumerate(names)]
    scan = pl.scan_csv(
        path,
        has_header=False,
        skip_lines=header_line - 1,
        separator=separator,
        eol_char=line_end,
        schema=dict.fromkeys(fields, pl.String),
        glob=False,
    )
    cells = (
        scan.with_row_index(LINE, offset=header_line)
        .select(LINE, pl.col(columns).str.strip_chars(_PADDING).fill_null(""))
        .filter(pl.col(LINE) > header_line, pl.any_horizontal(pl.col(columns) != ""))
    )
    return Table(path, columns, separator, cells)


def has_columns(path: Path, required: Sequence[str], aliases: Mapping[str, str]) -> bool:
    """False too for a file that is no text at all."""
    with suppress(UserError):
        return bool(_find_header(path, required, aliases))
    return False


def _find_header(path: Path, required: Sequence[str], aliases: Mapping[str, str]) -> tuple[int, str, str, list[str]]:
    with explaining_text_errors(path), path.open(encoding="utf-8-sig") as file:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is over the limit of {MOST_BYTES // 2**30} GiB for a table.")
        lines = list(islice(iter(lambda: file.readline(MOST_LINE_LENGTH), ""), HEADER_SEARCH_LINES))
        line_end = "\r" if file.newlines == "\r" else "\n"
    closest: list[str] = []
    for number, line in enumerate(lines, start=1):
        for separator in SEPARATORS:
            names = [aliases.get(name, name) for name in map(column_name, _split(line, separator))]
            if set(required) <= set(names):
                return number, separator, line_end, names
            closest = max(closest, names, key=lambda found: len(set(required) & set(found)))
    missing = ", ".join(f"'{name}'" for name in required if name not in closest)
    raise UserError(f"{path} has no column {missing}. It needs a header row with: {', '.join(required)}.")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []

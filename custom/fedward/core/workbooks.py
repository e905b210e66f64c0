"""An Excel workbook's sheets as lines of text, for the one table reader."""

import csv
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from fedward.core.errors import UserError, some_of

SUFFIXES = (".xlsx", ".xlsm")
OTHER_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
SEPARATOR = "\t"
MOST_UNPACKED_BYTES = 2**30
MOST_CELLS = 50_000_000


def find_sheet(path: Path, lines: int, has_header: Callable[[list[str]], bool]) -> tuple[str, list[str]]:
    """The name and first lines of the one visible sheet that has the header, or else of the first."""
    with _opened(path) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        openings = {sheet.title: list(islice(_lines(sheet, path), lines)) for sheet in sheets} or {"": []}
    fitting = [name for name, opening in openings.items() if has_header(opening)]
    if len(fitting) > 1:
        raise SeveralSheets(f"{path} has this table on the sheets {some_of(fitting)}. Keep one, or join them.")
    name = next(iter(fitting or openings))
    return name, openings[name]


class SeveralSheets(UserError):
    pass


def sheet_text(path: Path, name: str, columns: int) -> bytes:
    """A line for each row, so that a message's line is the sheet's row."""
    with _opened(path) as book:
        text = io.BytesIO()
        text.writelines(line.encode() for line in _lines(book[name], path, columns))
        return text.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from openpyxl import load_workbook  # takes a third of a second

    try:
        with ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise UserError(f"{path} unpacks to over the limit of 1 GiB for a workbook. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, True, data_only=True)) as book:
            yield book
    except (BadZipFile, KeyError, IndexError, ValueError, TypeError, SyntaxError, zlib.error, OSError) as error:
        raise UserError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again, with no password."
        ) from error


def _lines(sheet: Any, path: Path, columns: int | None = None) -> Iterator[str]:
    sheet.reset_dimensions()  # some programs state them wrongly
    line, cells = io.StringIO(), 0
    writer = csv.writer(line, delimiter=SEPARATOR, lineterminator="\n")
    for row in sheet.iter_rows(max_col=columns):
        if (cells := cells + max(len(row), 1)) > MOST_CELLS:
            raise UserError(f"{path} is over the limit of {MOST_CELLS:,} cells for a workbook. Save it as CSV.")
        line.truncate(line.seek(0))
        writer.writerow(map(_text, row))
        yield line.getvalue()


def _text(cell: Any) -> str:
    """The id 007 is often the number 7, shown with zeros."""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())

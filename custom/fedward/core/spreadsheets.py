"""Writing CSV in which text stays text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedward.core.files import replacing


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside it either."""
    with replacing(path, durable=False) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

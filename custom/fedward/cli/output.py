"""Results go to standard output, and progress and errors to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from fedward.core.errors import some_of

if TYPE_CHECKING:
    from fedward.server.history import History


def print_json(values: Mapping[str, Any]) -> None:
    print(json.dumps(values, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)


def print_facts(facts: Mapping[str, Any], indent: str = "") -> None:
    from fedward.report.text import figure

    for key, value in facts.items():
        name = key.replace("_", " ") if not indent else key
        if not isinstance(value, dict):
            print(f"{indent}{name}: {f'{len(value)} ({some_of(value)})' if isinstance(value, list) else figure(value)}")
        elif not value:
            print(f"{indent}{name}: none")
        elif all(isinstance(row, dict) for row in value.values()):
            header = [name, *(column.replace("_", " ") for column in next(iter(value.values())))]
            print_table(header, ([label, *map(figure, row.values())] for label, row in value.items()))
        else:
            print(f"{indent}{name}:")
            print_facts(value, indent + "  ")


def print_results(history: "History", out: Path) -> None:
    from fedward.report.text import caveats, interval_text, score_table
    from fedward.tasks import get_task

    if history.test:
        print(f"\nTest results of round {history.best_round}:" if history.rounds else "\nResults:")
        print_table(*score_table(history.test, history))
    task = get_task(history.job["task"])
    if history.intervals and (own := history.intervals.pooled.get(task.headline)):
        print(f"Pooled {task.labels[task.headline]}, with its 95% interval over patients: {interval_text(own)}")
    print(*caveats(history), f"Report: {out / 'report.html'}", sep="\n")

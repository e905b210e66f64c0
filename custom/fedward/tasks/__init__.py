"""The tasks, found by name and imported only when asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fedward.core.errors import UserError, suggestion
from fedward.core.job import Job
from fedward.core.settings import key_name, parse

if TYPE_CHECKING:
    from fedward.tasks.base import Task

TASKS = {
    "polyp": "fedward.tasks.polyp.task:PolypTask",
    "seizure": "fedward.tasks.seizure.task:SeizureTask",
    "pain": "fedward.tasks.pain.task:PainTask",
}


@cache
def get_task(name: str) -> Task:
    if name.lower() not in TASKS:
        raise UserError(f"There is no task '{name}'. {suggestion(name, TASKS)}")
    try:
        return resolve_name(TASKS[name.lower()])()
    except ModuleNotFoundError as error:
        raise UserError(
            f"The {name} task needs the package '{error.name}'. In fedward's folder, run: pip install '.[{name}]'"
        ) from error


def parse_job(values: Mapping[str, Any], where: object = "The job") -> Job:
    name = next((value for key, value in values.items() if key_name(key) == "task"), None)
    if not isinstance(name, str):
        raise UserError(f"{where} needs the key 'task'. Choose from: {', '.join(TASKS)}.")
    return parse(get_task(name.strip()).job_type, values, where)

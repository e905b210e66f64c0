"""The tasks, found by name and imported only when asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fedward.core import plugins
from fedward.core.errors import UserError, needing_extra, suggestion
from fedward.core.job import Job
from fedward.core.settings import key_name, parse

if TYPE_CHECKING:
    from fedward.tasks.base import Task

TASKS = {
    "polyp": "fedward.tasks.polyp.task:PolypTask",
    "seizure": "fedward.tasks.seizure.task:SeizureTask",
    "pain": "fedward.tasks.pain.task:PainTask",
}


def task_names() -> list[str]:
    """Ours, then those of installed plugins, which cannot replace ours."""
    return list({**TASKS, **plugins.installed(plugins.TASKS)})


@cache
def get_task(name: str) -> Task:
    if (key := name.lower()) in TASKS:
        with needing_extra(key, f"The {key} task"):
            return resolve_name(TASKS[key])()
    if key not in task_names():
        raise UserError(f"There is no task '{name}'. {suggestion(name, task_names())}")
    return plugins.load(plugins.installed(plugins.TASKS)[key])()


def parse_job(values: Mapping[str, Any], where: object = "The job") -> Job:
    name = next((value for key, value in values.items() if key_name(key) == "task"), None)
    if not isinstance(name, str):
        raise UserError(f"{where} needs the key 'task'. Choose from: {', '.join(task_names())}.")
    return parse(get_task(name.strip()).job_type, values, where)

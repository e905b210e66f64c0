"""What other installed packages add through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fedward.core.errors import UserError

TASKS, MODELS = "fedward.tasks", "fedward.models"


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=group)}


def models_of(task: str) -> dict[str, EntryPoint]:
    """A model's entry point is named TASK.MODEL."""
    prefix = f"{task}."
    return {name.removeprefix(prefix): point for name, point in installed(MODELS).items() if name.startswith(prefix)}


def load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"Cannot load the plugin '{point.name}' from {point.value}: {error}.") from error

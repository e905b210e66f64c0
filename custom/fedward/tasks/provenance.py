"""Whose code a job's network is, and where in that code an error arose."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fedward.core import plugins
from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.tasks import TASKS, get_task


def is_built_in(job: Job) -> bool:
    """Whether the job runs one of fedward's networks on its default backbone. Only those are tested here."""
    if job.task not in TASKS or job.model not in job.MODELS:
        return False
    task = get_task(job.task)
    return task.backbone(job) == task.backbone(job.model_copy(update={"backbone": None}))


def describe_model(job: Job) -> str:
    """The start of a sentence about the job's network."""
    backbone = get_task(job.task).backbone(job)
    return f"The {job.task} model '{job.model}'" + (f" on {backbone}" if backbone else "")


def cure(job: Job, change: str, error: Exception | None = None) -> str:
    """A sentence that asks for a `change` to the plugin, and says where. timm's code is not the user's to change."""
    builder = _plugin_builder(job)
    if builder is None:
        return "Choose another backbone, or an image_size that it takes."
    place = (error and _raising_line(builder, error)) or _defining_line(builder)
    return f"{change}: see {place}."


@contextmanager
def blaming_the_model(job: Job, action: str) -> Iterator[None]:
    """Turn what another package's network raises into a UserError with the cause, the file and the line."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        if is_built_in(job):
            raise
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.400}".rstrip(".")
        advice = cure(job, "Correct the plugin", error)
        raise UserError(f"{describe_model(job)} failed {action}. {cause}. {advice}") from error


def _plugin_builder(job: Job) -> Callable[..., Any] | None:
    if job.model not in job.MODELS and (point := plugins.models_of(job.task).get(job.model)):
        return plugins.load(point)
    if job.task in TASKS:
        return None
    task = get_task(job.task)
    return getattr(task, "network", task.build_model)


def _raising_line(builder: Callable[..., Any], error: Exception) -> str | None:
    """The innermost line of the traceback that is in the plugin's package."""
    package = builder.__module__.partition(".")[0]
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return places[-1] if places else None


def _defining_line(builder: Callable[..., Any]) -> str:
    try:
        return f"{inspect.getfile(builder)}, line {inspect.getsourcelines(builder)[1]}"
    except (OSError, TypeError):  # compiled, or not a function or a class
        return repr(builder)

"""Write the files that follow from the job models: jobs/ and docs/settings.md. Run it with `make generated`."""

import json
import shutil
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from fedward.core.job import Job
from fedward.core.privacy import Privacy
from fedward.flare.jobs import built_in_jobs, default_job, find_job, write_job
from fedward.tasks import TASKS, get_task

INTRODUCTION = """# Job settings

Change a key with `--set KEY=VALUE`, or in a job folder's `app/config/job.yaml`. An unknown key is an error.
This page is generated from the job models by `make generated`.
"""


def shown(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def meaning(field: FieldInfo, choices: tuple[str, ...] = ()) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else choices
    return f"{field.description} One of {', '.join(map(shown, choices))}." if choices else str(field.description)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def settings_page() -> str:
    fields = {name: get_task(name).job_type.model_fields for name in TASKS}
    per_task = ("task", "model", "quick")
    common = [
        [f"`{key}`", *(shown(own[key].default) for own in fields.values()), meaning(field)]
        for key, field in Job.model_fields.items()
        if key not in per_task
    ]
    sections = [INTRODUCTION, "## Every task\n", table(["Key", *TASKS, "Meaning"], common)]
    for name, own in fields.items():
        keys = [key for key in own if key in per_task[1:] or key not in Job.model_fields]
        choices = {"model": get_task(name).job_type.MODELS}
        rows = [[f"`{key}`", shown(own[key].default), meaning(own[key], choices.get(key, ()))] for key in keys]
        sections += [f"## {name}\n", table(["Key", "Default", "Meaning"], rows)]
    private = {name: default_job(name, "fedavg", True) for name in TASKS}
    rows = [
        [f"`privacy.{key}`", *(shown(getattr(job.privacy, key)) for job in private.values()), meaning(field)]
        for key, field in Privacy.model_fields.items()
    ]
    others = [{key: own for key, own in job.PRIVATE.items() if key != "privacy"} for job in private.values()]
    sections += [
        "## Privacy\n",
        "The defaults are those of each task's `-dp` job.\n",
        table(["Key", *TASKS, "Meaning"], rows),
    ]
    sections += [
        table(
            ["Job", "Also sets"],
            [[f"`{job.name}`", shown(own)] for job, own in zip(private.values(), others, strict=True)],
        )
    ]
    return "\n".join(sections)


def generate(root: Path) -> None:
    shutil.rmtree(root / "jobs", ignore_errors=True)
    for name in (name for name, (task, *_) in built_in_jobs().items() if task in TASKS):
        write_job(find_job(name)[0], root / "jobs" / name)
    (root / "docs").mkdir(exist_ok=True)
    (root / "docs" / "settings.md").write_text(settings_page(), encoding="utf-8")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent)

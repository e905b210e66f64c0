"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

TaskName = Annotated[str, Argument(metavar="TASK", help="polyp, seizure, pain, or a plugin's task.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A folder, a manifest, or a YAML file with its path and options.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model file, or the run folder that holds it.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a job setting. Repeatable.")]
BackboneWeights = Annotated[
    Path | None, Option("--weights", help="A .safetensors file for the backbone, in place of a download.")
]
Start = Annotated[Path | None, Option(metavar="MODEL", help="Start from this model, or with TASK-evaluate score it.")]
JobReference = Annotated[str, Argument(metavar="JOB", help="A job folder, or a built-in name such as polyp-fedavg.")]
WithCode = Annotated[bool, Option("--with-code", help="Bundle fedward's code, for sites that accept code.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def group(description: str) -> Typer:
    return Typer(help=description, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

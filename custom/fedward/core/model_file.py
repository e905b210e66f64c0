"""The model file: safetensors weights, and all that is needed to use them in its metadata."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from fedward.core.earlier_jobs import as_it_ran
from fedward.core.errors import UserError
from fedward.core.intervals import Estimate
from fedward.core.messages import Metrics, Weights
from fedward.core.settings import parse
from fedward.core.tensor_files import read_note, read_tensors, write_tensors

FORMAT = 2
FILE_NAME = "model.safetensors"
THIS_SITE = "this-site"
"""Stands for a site whose name in a federation is not known."""


@cache
def library_versions() -> dict[str, str]:
    libraries = ("fedward", "nvflare", "torch", "timm", "monai", "opacus", "numpy")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


class ModelCard(BaseModel):
    format: int = FORMAT
    status: str
    task: str
    job: dict[str, Any]
    round: int
    preprocessing: dict[str, Any]
    threshold: float = Field(ge=0, le=1)
    privacy: dict[str, Any]
    synthetic_data: bool
    quick_settings: bool
    versions: dict[str, str]
    samples: dict[str, dict[str, int] | None] = {}
    """For each site of the run that made it."""
    earlier_sites: list[str] = []
    """Those of the models that it started from."""
    absent: dict[str, str] = {}
    """The sites that took no part in the run or in its test, and why."""
    test: Metrics = {}
    intervals: dict[str, Estimate] = {}
    lacks_local_layers: bool = False

    @property
    def trained_at(self) -> list[str]:
        return sorted({*(self.samples or [THIS_SITE]), *self.earlier_sites})


def write_model(path: Path, weights: Weights, card: ModelCard) -> None:
    write_tensors(path, weights, card.model_dump_json())


def model_path(path: Path) -> Path:
    """`path` is a model file, or a run folder that holds one."""
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no model file at {file}. A run writes {FILE_NAME} into its folder.")
    return file


def is_model(path: Path) -> bool:
    """As against a backbone's weights."""
    with suppress(SafetensorError, OSError, KeyError):
        return bool(read_note(path))
    return False


def read_card(path: Path) -> ModelCard:
    with _explaining_faults(path := model_path(path)):
        values = json.loads(read_note(path))
        if values["format"] > FORMAT:
            raise UserError(f"{path} was written by a later fedward. Upgrade fedward to open it.")
        if values["format"] == 1:
            values["job"] = as_it_ran(values["job"])
        return parse(ModelCard, values, path)


def read_model(path: Path) -> tuple[dict[str, np.ndarray], ModelCard]:
    card = read_card(path)
    with _explaining_faults(path := model_path(path)):
        return read_tensors(path)[0], card


@contextmanager
def _explaining_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Copy it again.") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is a safetensors file, but not a model that fedward wrote.") from error

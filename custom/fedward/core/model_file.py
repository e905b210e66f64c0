"""The model file: safetensors weights, and all that is needed to use them in its metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError

from fedward.core.errors import UserError
from fedward.core.messages import Weights
from fedward.core.settings import parse
from fedward.core.tensor_files import read_tensors, write_tensors

FORMAT = 1


class ModelCard(BaseModel):
    format: int = FORMAT
    status: str
    task: str
    job: dict[str, Any]
    round: int
    preprocessing: dict[str, Any]
    threshold: float
    privacy: dict[str, Any]
    synthetic_data: bool
    quick_settings: bool
    versions: dict[str, str]


def write_model(path: Path, weights: Weights, card: ModelCard) -> None:
    write_tensors(path, weights, card.model_dump_json())


def read_model(path: Path) -> tuple[dict[str, np.ndarray], ModelCard]:
    """`path` is a model file, or a run folder that holds one."""
    if path.is_dir():
        path /= "model.safetensors"
    if not path.is_file():
        raise UserError(f"There is no model file at {path}. A run writes model.safetensors into its folder.")
    try:
        weights, text = read_tensors(path)
        values = json.loads(text)
        if values["format"] > FORMAT:
            raise UserError(f"{path} was written by a later fedward. Upgrade fedward to open it.")
        return weights, parse(ModelCard, values, path)
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Copy it again.") from error
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is a safetensors file, but not a model that fedward wrote.") from error

"""Safetensors files that carry one text of ours beside their tensors."""

from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from fedward.core.files import replacing
from fedward.core.messages import Weights

_KEY = "fedward"


def write_tensors(path: Path, tensors: Weights, text: str) -> None:
    with replacing(path) as draft:
        save_file(dict(tensors), draft, {_KEY: text})


def read_note(path: Path) -> str:
    """Raises KeyError for a file that is not ours."""
    with safe_open(path, "numpy") as file:
        return (file.metadata() or {})[_KEY]


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], str]:
    text = read_note(path)
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, text  # noqa: SIM118

"""The process-wide random generators of torch, NumPy and Python, from which a plugin's code may draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def preserved_random_state() -> Iterator[None]:
    """Put every process-wide generator back as it was."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def seed_random_state(rng: np.random.Generator) -> None:
    """Seed every process-wide generator from `rng`."""
    python_seed, numpy_seed, torch_seed = rng.integers(2**32, size=3).tolist()
    random.seed(python_seed)
    np.random.seed(numpy_seed)  # noqa: NPY002
    torch.default_generator.manual_seed(torch_seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(torch_seed)

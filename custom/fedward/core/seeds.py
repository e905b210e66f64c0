"""Randomness that depends only on what it is for, never on the process or on what ran before."""

import hashlib
import json

import numpy as np


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8]) >> 1


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))

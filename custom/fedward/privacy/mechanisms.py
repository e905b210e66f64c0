"""Secret randomness, Poisson sampling, and the Gaussian mechanism on plain arrays."""

import secrets
from collections.abc import Collection
from typing import Any

import numpy as np
from randomgen import ChaCha

from fedward.core.messages import Weights

_MOST_UNITS = 2**40


def secret_generator() -> np.random.Generator:
    """ChaCha20, keyed by the operating system. The server knows the job's seed, and torch's keeps only 32 bits."""
    return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))


class UnitGenerators:
    """A secret stream for each unit in each step, so that what one unit draws does not depend on who else is there.

    The streams are far-apart stretches of one ChaCha20 stream. Moving along it costs less than keying another.
    """

    def __init__(self) -> None:
        self._generator = secret_generator()
        self._state: dict[str, Any] = dict(self._generator.bit_generator.state)
        self._step = 0

    def next_step(self) -> None:
        self._step += 1

    def of(self, unit: int) -> np.random.Generator:
        """The unit's stream, from its start. It is valid until the next call."""
        self._state["state"]["ctr"][1] = self._step * _MOST_UNITS + unit  # the counter's upper 64 bits
        self._generator.bit_generator.state = self._state
        return self._generator


def poisson_sample(units: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Each unit independently, drawn as a count and then a choice so that the cost follows the sample's size."""
    return np.sort(rng.choice(units, rng.binomial(units, rate), replace=False, shuffle=False))


def gaussian(shape: tuple[int, ...], deviation: float, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, deviation, shape)


def clipped_rows(rows: np.ndarray, bound: float = 1) -> np.ndarray:
    """Each row scaled into the ball. One that is not finite becomes zero, so that it cannot escape."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(np.asarray(rows, np.float64), axis=1, keepdims=True)
        return np.where(np.isfinite(norms), rows * np.minimum(1, bound / norms), 0)


def noised_update(
    start: Weights, trained: Weights, names: Collection[str], clip: float, noise: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The `site` mechanism. Only the tensors in `names` move; the others go back as they came.

    Any change of data can carry the update across the ball, so its sensitivity is twice the clip.
    """

    def change(name: str) -> np.ndarray:
        return np.subtract(trained[name], start[name], dtype=np.float64)

    with np.errstate(all="ignore"):
        norm = float(np.sqrt(sum(np.square(change(name)).sum() for name in names)))
    update = dict(start)
    for name in names:
        moved = start[name] + (change(name) * min(1, clip / max(norm, 1e-300)) if np.isfinite(norm) else 0.0)
        update[name] = np.asarray(moved + gaussian(moved.shape, noise and 2 * clip * noise, rng), start[name].dtype)
    return update

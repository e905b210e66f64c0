"""From the sites' updates to the next global model, one tensor at a time."""

from collections.abc import Collection, Mapping

import numpy as np

from fedward.core.messages import Weights
from fedward.strategies.optimizers import ServerOptimizer, State

OptimizerState = dict[str, State]


def initial_state(optimizer: ServerOptimizer, weights: Weights, parameters: Collection[str]) -> OptimizerState:
    return {name: optimizer.init(weights[name]) for name in parameters}


def weighted_mean(name: str, updates: Mapping[str, Weights], shares: Mapping[str, float]) -> np.ndarray:
    """Summed in float64 and in site-name order, so that the order of arrival cannot matter."""
    first, *others = sorted(updates)
    total = np.multiply(updates[first][name], shares[first], dtype=np.float64)
    for site in others:
        total += np.multiply(updates[site][name], shares[site], dtype=np.float64)
    total /= sum(shares[site] for site in sorted(updates))
    return total


def next_model(
    optimizer: ServerOptimizer,
    weights: Weights,
    state: OptimizerState,
    updates: Mapping[str, Weights],
    shares: Mapping[str, float],
) -> tuple[dict[str, np.ndarray], OptimizerState]:
    """Step parameters, the tensors that have a state. Only average buffers: a stepped variance can go negative."""
    next_weights, next_state = {}, {}
    for name, current in weights.items():
        value = weighted_mean(name, updates, shares)
        if name in state:
            value, moments = optimizer.step(current, value - current, state[name])
            next_state[name] = tuple(np.asarray(moment, current.dtype) for moment in moments)
        elif current.dtype.kind != "f":
            value = np.rint(value)
        next_weights[name] = np.asarray(value, current.dtype)
    return next_weights, next_state

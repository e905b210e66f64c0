"""Server optimizers (Reddi et al. 2021). Each works on one tensor: `init` makes its state, and `step` moves it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedward.core.job import Job

State = tuple[np.ndarray, ...]


class ServerOptimizer(NamedTuple):
    init: Callable[[np.ndarray], State]
    step: Callable[[np.ndarray, np.ndarray, State], tuple[np.ndarray, State]]
    """From a tensor, the sites' mean change of it and its state, to the next tensor and state."""


def fedavg() -> ServerOptimizer:
    return ServerOptimizer(lambda x: (), lambda x, delta, state: (x + delta, state))


def fedadagrad(lr: float, tau: float, beta1: float) -> ServerOptimizer:
    return _adaptive(lr, tau, beta1, lambda v, squared: v + squared)


def fedadam(lr: float, tau: float, beta1: float, beta2: float) -> ServerOptimizer:
    return _adaptive(lr, tau, beta1, lambda v, squared: beta2 * v + (1 - beta2) * squared)


def fedyogi(lr: float, tau: float, beta1: float, beta2: float) -> ServerOptimizer:
    return _adaptive(lr, tau, beta1, lambda v, squared: v - (1 - beta2) * squared * np.sign(v - squared))


def _adaptive(
    lr: float, tau: float, beta1: float, second_moment: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> ServerOptimizer:
    def init(x: np.ndarray) -> State:
        return np.zeros_like(x), np.full_like(x, tau**2)

    def step(x: np.ndarray, delta: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        m = beta1 * state[0] + (1 - beta1) * delta
        v = second_moment(state[1], delta**2)
        return x + lr * m / (np.sqrt(v) + tau), (m, v)

    return ServerOptimizer(init, step)


def server_optimizer(job: Job) -> ServerOptimizer:
    """The job's step at the server. FedProx differs from FedAvg only at the sites."""
    job = job.resolved()
    if job.server_lr is None or job.beta1 is None:
        return fedavg()
    if job.strategy == "fedadagrad":
        return fedadagrad(job.server_lr, job.tau, job.beta1)
    return {"fedadam": fedadam, "fedyogi": fedyogi}[job.strategy](job.server_lr, job.tau, job.beta1, job.beta2)

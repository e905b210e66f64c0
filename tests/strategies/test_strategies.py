import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.core.job import STRATEGY_NAMES
from fedward.strategies.averaging import initial_state, next_model, weighted_mean
from fedward.strategies.optimizers import server_optimizer
from helpers import table_job, tiny_job

# From x = 1 with η = 2, τ = 1 and β₂ = 3/4, for the updates Δ = 3 and then Δ = −1. β₁ is 0.9, and 0 for Adagrad.
#   m:        0.3, then 0.27 − 0.1 = 0.17
#   Adagrad:  v = 1 + 9 = 10, then 11
#   Adam:     v = 3/4 + 9/4 = 3, then 9/4 + 1/4 = 2.5
#   Yogi:     v = 1 + 9/4 = 3.25 (as v < Δ²), then 3.25 − 1/4 = 3 (as v > Δ²)
HAND_WORKED = {
    "fedavg": (3, -1),
    "fedprox": (3, -1),
    "fedadagrad": (6 / (10**0.5 + 1), -2 / (11**0.5 + 1)),
    "fedadam": (0.6 / (3**0.5 + 1), 0.34 / (2.5**0.5 + 1)),
    "fedyogi": (0.6 / (3.25**0.5 + 1), 0.34 / (3**0.5 + 1)),
}


@pytest.mark.parametrize("strategy", STRATEGY_NAMES)
def test_hand_worked_steps(strategy):
    optimizer = server_optimizer(table_job(strategy=strategy, server_lr=2, tau=1, beta2=0.75))
    x = np.ones(1)
    state = optimizer.init(x)
    for delta, move in zip((3.0, -1.0), HAND_WORKED[strategy], strict=True):
        moved, state = optimizer.step(x, np.array([delta]), state)
        assert moved - x == pytest.approx(move)
        x = moved


@pytest.mark.parametrize("strategy", STRATEGY_NAMES)
def test_buffers_are_averaged_and_counters_stay_integers(strategy):
    def model(weight, variance, count):
        return {"w": np.float32([weight]), "running_var": np.float32([variance]), "count": np.array(count)}

    optimizer = server_optimizer(tiny_job(strategy=strategy, server_lr=100))
    start = model(0, 1, 0)
    updates = {"a": model(1, 0.25, 10), "b": model(1, 0.75, 13)}
    weights, state = next_model(optimizer, start, initial_state(optimizer, start, ["w"]), updates, {"a": 3, "b": 1})
    assert weights["running_var"] == 0.375
    np.testing.assert_array_equal(weights["count"], np.array(11), strict=True)
    assert weights["w"].dtype == np.float32
    assert set(state) == {"w"}


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.integers(1, 10**6)), min_size=1, max_size=8), st.randoms())
def test_mean_is_weighted_and_ignores_order(sites, random):
    updates = [(f"site-{index}", {"w": np.array([value])}) for index, (value, _) in enumerate(sites)]
    shares = {f"site-{index}": share for index, (_, share) in enumerate(sites)}
    mean = weighted_mean("w", dict(updates), shares)
    random.shuffle(updates)
    assert weighted_mean("w", dict(updates), shares).tobytes() == mean.tobytes()
    assert mean[0] == pytest.approx(np.average([v for v, _ in sites], weights=[s for _, s in sites]), abs=1e-6)

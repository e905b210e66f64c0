"""The scale of a private gradient where the sites withhold their counts."""

import numpy as np
import pytest

from fedward.privacy import mechanisms
from fedward.privacy.accounting import Charge
from fedward.privacy.divisor import NoisedDivisor, divisor_for
from helpers import table_job

TRAINING = Charge("training", "patient", noise=2, sample_rate=0.5)


def test_the_count_and_the_gradient_together_cost_what_the_step_is_charged():
    divisor = NoisedDivisor(TRAINING)
    assert divisor.gradient_noise**-2 + divisor.count_noise**-2 == pytest.approx(TRAINING.noise**-2)


def test_the_count_gets_its_noise_and_later_steps_average_it():
    rng, rounds = mechanisms.secret_generator(), []
    for _ in range(4000):
        divisor = NoisedDivisor(TRAINING)
        rounds.append([divisor.for_step(1000, rng) for _ in range(4)])
    np.testing.assert_allclose(np.mean(rounds, 0), 1000, atol=1)
    np.testing.assert_allclose(np.std(rounds, 0), divisor.count_noise / np.sqrt([1, 2, 3, 4]), rtol=0.07)


def test_a_count_that_is_mostly_noise_does_not_blow_a_step_up():
    rng = mechanisms.secret_generator()
    assert min(NoisedDivisor(TRAINING).for_step(0, rng) for _ in range(100)) == NoisedDivisor(TRAINING).count_noise


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"optimizer": "sgd"}, True),
        ({"optimizer": "adam", "weight_decay": 0.1}, True),
        ({"optimizer": "adamw", "strategy": "fedprox"}, True),
        ({"optimizer": "adam", "clip_value": 0.5}, True),
        ({"optimizer": "adam"}, False),
        ({"optimizer": "adamw", "weight_decay": 0.1}, False),
    ],
)
def test_only_a_step_that_needs_a_count_and_has_none_pays_for_one(settings, counts):
    job = table_job(**settings)
    assert (divisor_for(job, TRAINING, None).gradient_noise > TRAINING.noise) == counts
    assert divisor_for(job, TRAINING, 40).gradient_noise == TRAINING.noise

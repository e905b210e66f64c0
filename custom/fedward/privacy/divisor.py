"""What a private step's sum of gradients is divided by, to make it a mean. Never the true number of units."""

import math

import numpy as np

from fedward.core.job import Job
from fedward.privacy import mechanisms
from fedward.privacy.accounting import Charge

# The count's part of a step's 1/noise². It raises the gradient's noise by 5%.
COUNT_SHARE = 0.1


class PublicDivisor:
    """A constant that the server already knows."""

    def __init__(self, training: Charge, divisor: float) -> None:
        self.gradient_noise, self._divisor = training.noise, divisor

    def for_step(self, sampled: int, rng: np.random.Generator) -> float:
        return self._divisor


class NoisedDivisor:
    """The mean of the noised sizes of the round's samples so far.

    With s as COUNT_SHARE, a sampled unit adds (√(1 − s) × gradient ÷ clip, √s) to one vector, and that has a norm of 1
    at most. Noise of the plan's multiplier on this vector is `gradient_noise` on the gradients and `count_noise` on the
    count. So the two together are the one sampled Gaussian mechanism that the step is charged for.
    """

    def __init__(self, training: Charge) -> None:
        self.gradient_noise = training.noise / math.sqrt(1 - COUNT_SHARE)
        self.count_noise = training.noise / math.sqrt(COUNT_SHARE)
        self._total, self._steps = 0.0, 0

    def for_step(self, sampled: int, rng: np.random.Generator) -> float:
        self._total += sampled + mechanisms.gaussian((), self.count_noise, rng).item()
        self._steps += 1
        # A count that is mostly noise must not shrink the divisor to nothing.
        deviation = self.count_noise / math.sqrt(self._steps)
        return max(self._total / self._steps, deviation, 1)


def divisor_for(job: Job, training: Charge, public_units: float | None) -> PublicDivisor | NoisedDivisor:
    """The divisor for one round. `public_units` is the summary's noised count, or None where that was withheld."""
    if public_units is not None:
        return PublicDivisor(training, training.sample_rate * public_units)
    return NoisedDivisor(training) if _depends_on_scale(job) else PublicDivisor(training, 1)


def _depends_on_scale(job: Job) -> bool:
    """Adam undoes a constant factor, unless the gradient is first clipped by value or has a term added to it."""
    has_decay_term = job.optimizer == "adam" and job.weight_decay > 0
    has_proximal_term = job.strategy == "fedprox" and job.mu > 0
    return job.optimizer == "sgd" or has_decay_term or has_proximal_term or job.clip_value is not None

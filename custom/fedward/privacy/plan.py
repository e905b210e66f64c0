"""One frozen plan binds a job's sampling, clipping, noise and accounting, so that they cannot drift apart."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from fedward.core.job import Job
from fedward.core.messages import Request
from fedward.core.privacy import Privacy, Unit
from fedward.privacy.accounting import Charge, calibrate, epsilon

DEFAULT_STATISTICS_SHARE = 0.2
_PARTS_OF_THE_SHARE = {"summary": 0.3, "validation": 0.3, "test": 0.4}
# Below this, the real photographs in docs/privacy.md stay at chance.
LEAST_SIGNAL = 50


@dataclass(frozen=True)
class Plan:
    """Whoever sees all that a site releases under this plan cannot tell, beyond (ε, δ), whether one unit was there.

    For `record` and `patient`, neighbouring data sets differ by one unit added or removed. For `site` they may differ
    in every way. No amplification is claimed from the server's sampling of sites.
    """

    unit: Unit
    delta: float
    clip: float
    rows_per_patient: int | None
    rounds: int
    training: Charge
    """One round's."""
    statistics: tuple[Charge, ...]
    """One release of each kind that is not withheld."""
    validated_rounds: frozenset[int]

    def noise_for(self, purpose: str) -> float | None:
        return next((charge.noise for charge in self.statistics if charge.purpose == purpose), None)

    def charges_for(self, request: Request) -> list[Charge]:
        wanted = "summary" if request.weights is None else "test" if request.is_final else request.score
        trains = request.weights is not None and request.train
        return [charge for charge in self.statistics if charge.purpose == wanted] + [self.training] * trains

    @property
    def whole_run(self) -> list[Charge]:
        counts = {"training": self.rounds, "validation": len(self.validated_rounds)}
        return [c._replace(steps=c.steps * counts.get(c.purpose, 1)) for c in (self.training, *self.statistics)]

    @property
    def epsilon(self) -> float:
        return epsilon(self.whole_run, self.unit, self.delta)


def plan_for(job: Job) -> Plan | None:
    return make_plan(job.privacy, job.rounds) if job.privacy else None


@lru_cache(maxsize=16)
def make_plan(privacy: Privacy, rounds: int) -> Plan:
    unit, delta, share = privacy.unit, privacy.delta, privacy.statistics_share
    if not rounds:
        share = 1
    elif share is None:  # one site's statistics cannot be both hidden and useful
        share = 0 if unit == "site" else DEFAULT_STATISTICS_SHARE
    sampling = (1, 1) if unit == "site" else (privacy.sample_rate, privacy.steps)
    count = min(privacy.validations, rounds) if share else 0
    validated = frozenset(math.ceil(rounds * n / count) for n in range(1, count + 1))
    training = Charge("training", unit, privacy.noise or 0, *sampling)
    plan = Plan(unit, delta, privacy.clip or math.inf, privacy.rows_per_patient, rounds, training, (), validated)
    if share:
        # Gaussian releases compose by adding 1/noise². Share out that of the one release that spends the whole budget.
        budget = privacy.epsilon or max(replace(plan, rounds=rounds or 1).epsilon, 0.01)
        whole = (
            calibrate(lambda noise: epsilon([Charge("", unit, noise)], unit, delta), budget) if budget < math.inf else 0
        )
        share = share if privacy.epsilon or not rounds else share / (1 - share)
        parts = {name: part for name, part in _PARTS_OF_THE_SHARE.items() if count or name != "validation"}
        each = {
            name: share * part / sum(parts.values()) / (count if name == "validation" else 1)
            for name, part in parts.items()
        }
        plan = replace(plan, statistics=tuple(Charge(name, unit, whole / math.sqrt(own)) for name, own in each.items()))
    if privacy.epsilon is None or not rounds:
        return plan

    def at(noise: float) -> Plan:
        return replace(plan, training=training._replace(noise=noise))

    return at(calibrate(lambda noise: at(noise).epsilon, privacy.epsilon))


def fewest_units(training: Charge) -> int:
    """About how many patients or records a site needs for its gradient to stand out of the noise over these steps."""
    return math.ceil(LEAST_SIGNAL * training.noise / (training.sample_rate * math.sqrt(training.steps or 1)))

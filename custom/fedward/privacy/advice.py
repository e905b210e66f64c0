"""What a plan comes to, for someone who is choosing a budget."""

import math
from collections.abc import Mapping
from typing import Any

from fedward.core.errors import UserError
from fedward.core.privacy import Privacy
from fedward.core.settings import parse
from fedward.privacy.plan import Plan, fewest_units, make_plan


def plan_of_steps(given: Mapping[str, Any]) -> Plan:
    """Training steps alone, with no job around them."""
    if "steps" not in given or ("epsilon" in given) == ("noise" in given):
        raise UserError("Give a job, or else --steps and one of --epsilon and --noise.")
    settings = {"sample_rate": 1, **given, "steps": 1, "statistics_share": 0}
    return make_plan(parse(Privacy, settings, "privacy plan"), given["steps"])


def advise(plan: Plan | None, units: int | None) -> dict[str, Any]:
    if plan is None:
        raise UserError("This job has no privacy. Name a -dp job, or add --epsilon or --noise.")
    training = plan.whole_run[0]
    facts: dict[str, Any] = {
        "epsilon": plan.epsilon if plan.epsilon < math.inf else None,
        "delta": plan.delta,
        "noise": training.noise,
        "sample_rate": training.sample_rate,
        "steps": training.steps,
    }
    if plan.statistics:
        facts["statistics_noise"] = {charge.purpose: charge.noise for charge in plan.statistics}
    if plan.unit == "site":
        return facts
    facts[f"{plan.unit}s_needed"] = needed = fewest_units(training)
    if units is not None:
        facts["enough"] = units >= needed
        facts["verdict"] = (
            f"{units:,} {plan.unit}s should be enough to learn under this budget."
            if units >= needed
            else f"{units:,} {plan.unit}s are too few: the noise will drown them, and the model will learn little or "
            f"nothing. A site needs about {needed:,}, or a larger epsilon."
        )
    return facts

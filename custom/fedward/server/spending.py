"""The privacy that a run planned, and what each site says that it spent."""

import math
from collections.abc import Mapping
from typing import Any

from fedward.core.job import Job
from fedward.core.progress import log
from fedward.privacy.plan import Plan, fewest_units
from fedward.server.history import History


def describe_plan(job: Job, plan: Plan, history: History) -> dict[str, Any]:
    _, _, noise, sample_rate, steps = training = plan.whole_run[0]
    log.info(
        "Privacy for each %s: ε = %.4g at δ = %g over the whole run, with noise %g",
        plan.unit,
        plan.epsilon,
        plan.delta,
        noise,
    )
    small = [site for site, own in history.samples.items() if own and own["train"] < fewest_units(training)]
    if plan.unit != "site" and small:
        log.warning(
            "Too few %ss to learn much at %s: this budget needs about %d in training at each site.",
            *(plan.unit, ", ".join(small), fewest_units(training)),
        )
    return {
        "unit": plan.unit,
        "epsilon": history.privacy.get("epsilon"),
        "delta": plan.delta,
        "planned_epsilon": plan.epsilon if plan.epsilon < math.inf else None,
        "noise": noise,
        "clip": job.privacy and job.privacy.clip,
        "sample_rate": sample_rate,
        "steps": steps,
        "statistics_noise": {charge.purpose: charge.noise for charge in plan.statistics},
        "sites": history.privacy.get("sites", {}),
    }


def note_spending(history: History, epsilons: Mapping[str, float | None]) -> None:
    """None is an unbounded ε. A stored reply repeats an old figure, so each site's largest counts."""
    sites = history.privacy.setdefault("sites", {})
    for site, epsilon in sorted(epsilons.items()):
        earlier = sites.get(site, {"epsilon": 0})["epsilon"]
        sites[site] = {"epsilon": None if epsilon is None or earlier is None else max(epsilon, earlier)}
    spent = [own["epsilon"] for own in sites.values()]
    history.privacy["epsilon"] = None if None in spent else max(spent, default=0)

"""The privacy that a run planned, and what each site says that it spent."""

from collections.abc import Mapping
from typing import Any

from fedward.core.job import Job
from fedward.core.model_file import ModelCard
from fedward.core.progress import log
from fedward.privacy.accounting import WITHOUT_PRIVACY, Charge, bounded, epsilon
from fedward.privacy.plan import Plan, fewest_units, plan_for
from fedward.server.history import History
from fedward.tasks import parse_job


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
    if job.rounds and plan.unit != "site" and small:
        log.warning(
            "Too few %ss to learn much at %s: this budget needs about %d in training at each site.",
            *(plan.unit, ", ".join(small), fewest_units(training)),
        )
    return {
        "unit": plan.unit,
        "epsilon": history.privacy.get("epsilon"),
        "delta": plan.delta,
        "planned_epsilon": bounded(plan.epsilon),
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
    for site, latest in sorted(epsilons.items()):
        earlier = sites.get(site, {"epsilon": 0})["epsilon"]
        sites[site] = {"epsilon": None if latest is None or earlier is None else max(latest, earlier)}
    spent = [own["epsilon"] for own in sites.values()]
    history.privacy["epsilon" if "earlier" not in history.privacy else "run_epsilon"] = (
        None if None in spent else max(spent, default=0)
    )


def carry_forward(history: History, plan: Plan | None, start: ModelCard) -> None:
    """ε then covers every run behind the model, as planned, for a patient who was in all of them."""
    earlier = plan_for(parse_job(start.job))
    charges = [Charge(**own) for own in start.privacy.get("earlier", [])]
    charges += earlier.whole_run if earlier else [WITHOUT_PRIVACY]
    history.privacy["earlier"] = [charge._asdict() for charge in charges]
    if plan:
        history.privacy["epsilon"] = bounded(epsilon([*charges, *plan.whole_run], plan.unit, plan.delta))

"""fedward privacy …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import AsJson, Changes, group
from fedward.cli.output import print_facts, print_json, print_table

app = group("Plan a privacy budget, or see what a site has spent.")


@app.command()
def plan(
    job: Annotated[
        str | None, Argument(metavar="[JOB]", help="Plan this job's whole run, statistics included.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="A budget, to be turned into noise.")] = None,
    noise: Annotated[float | None, Option(help="A noise multiplier, to be turned into a budget.")] = None,
    sample_rate: Annotated[float | None, Option(help="Each unit's chance to be in a step; 1 if not given.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps in all; with a job, in each round.")] = None,
    delta: Annotated[float | None, Option(help="1e-5 if not given.")] = None,
    patients: Annotated[int | None, Option(min=1, help="The patients, or records, that a site trains on.")] = None,
    changes: Changes = None,
    as_json: AsJson = False,
) -> None:
    """Turn a budget into noise, or noise into a budget, before anyone trains."""
    from fedward.core.settings import parse_overrides
    from fedward.privacy.advice import advise, plan_of_steps

    options = {"epsilon": epsilon, "noise": noise, "sample_rate": sample_rate, "steps": steps, "delta": delta}
    given = {key: value for key, value in options.items() if value is not None}
    if job is None:
        facts = advise(plan_of_steps(given), patients)
    else:
        from fedward.flare.jobs import find_job
        from fedward.privacy.plan import plan_for

        overrides = parse_overrides(changes or []) | {f"privacy.{key}": value for key, value in given.items()}
        facts = advise(plan_for(find_job(job, overrides)[0]), patients)
    (print_json if as_json else print_facts)(facts if as_json else facts | {"delta": f"{facts['delta']:g}"})


@app.command()
def status(
    kit: Annotated[Path, Argument(metavar="[KIT]", help="A site's kit folder.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Show what a site has spent on each data set, and on which runs."""
    from fedward.report.text import epsilon_text
    from fedward.site.spending import spending_at

    facts = spending_at(kit)
    if as_json:
        print_json(facts)
        return
    policy = facts["policy"]
    if policy["unit"]:
        budget = f"ε = {policy['epsilon']:g} for each {policy['unit']}"
    else:
        budget = (
            "none; jobs need no privacy" if policy["allow_without_privacy"] else "none yet, so every job is declined"
        )
    print(f"Budget of each data set: {budget}. Totals are at δ = {policy['delta']:g}.")
    if not facts["data_sets"]:
        print("Nothing has been released.")
    for name, own in facts["data_sets"].items():
        totals = ", ".join(f"{unit} {epsilon_text(value)}" for unit, value in own["epsilon"].items())
        print(f"\nData set '{name}'. ε spent on each: {totals}")
        rows = (
            [r["run"], r["first"], r["last"], r["unit"] or "no privacy", epsilon_text(r["epsilon"])]
            for r in own["runs"]
        )
        print_table(["Run", "First", "Last", "Unit", "ε alone"], rows)
        for run, value in own["reserved"].items():
            print(f"Reserved for the rest of {run}: ε {epsilon_text(value)} alone.")

"""fedward study, and fedward report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import BackboneWeights
from fedward.core.errors import UserError


def study(
    file: Annotated[Path, Argument(metavar="FILE", help="A study's YAML file; studies/ has examples.")],
    data: Annotated[list[str] | None, Option(metavar="NAME=DATA", help="A data set. Repeatable.")] = None,
    out: Annotated[Path | None, Option(help="A new folder, or that of this study to resume it.")] = None,
    quick: Annotated[bool, Option("--quick", help="Run the file's small variant, on synthetic data.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the cells and estimate the time.")] = False,
    kit: Annotated[Path | None, Option(help="A lead's kit: run the local and federated cells at its sites.")] = None,
    weights: BackboneWeights = None,
    workers: Annotated[int | None, Option(min=1, max=256, help="Cells at once; by default one a core or GPU.")] = None,
) -> None:
    """Compare federated training with pooling the data, and with each site going alone."""
    from fedward import api
    from fedward.core.settings import split_paths
    from fedward.report.study_page import answer, study_caveats
    from fedward.report.text import duration

    sources = split_paths(data or [], "--data")
    if dry_run:
        plan = api.forecast(file, sources, out, quick=quick, kit=kit, weights=weights, workers=workers)
        time = "" if plan.seconds is None else f", which take about {duration(plan.seconds)} on {plan.workers} workers"
        print(f"{plan.cells:,} cells. {plan.to_run:,} are to run{time}.")
        return
    if out is None:
        raise UserError("Name a folder for the results with --out.")
    findings = api.study(file, sources, out, quick=quick, kit=kit, weights=weights, workers=workers)
    for setting in findings.settings:
        print(f"\n{setting.label}\n  {answer(setting, findings.task)}")
    winners = [f"Best on validation data: {label}. Its job is {out / name}" for name, label in findings.winners.items()]
    print("", *study_caveats(findings), *winners, f"Report: {out / 'report.html'}", sep="\n")


def report(run: Annotated[Path, Argument(metavar="RUN", help="A run's folder, or a study's.")]) -> None:
    """Write a run's or a study's report, and its CSV files, again."""
    from fedward.report.rewriting import rewrite

    rewrite(run)
    print(f"Report: {run / 'report.html'}")

"""A run's report: one offline HTML page, with CSV beside it."""

import json
import operator
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedward.core.files import write_text
from fedward.core.messages import Metrics
from fedward.core.spreadsheets import write_csv
from fedward.report import figures
from fedward.report.figures import POOLED
from fedward.report.text import bytes_text, caveats, duration, epsilon_text, figure, interval_text, score_table, verdict
from fedward.server.history import Estimates, History, Scores
from fedward.tasks import get_task

TEMPLATES = Environment(loader=PackageLoader("fedward", "report"), autoescape=True, undefined=StrictUndefined)
TEMPLATES.filters |= {"figure": figure, "epsilon": epsilon_text, "interval": interval_text, "verdict": verdict}
TEMPLATES.filters |= {"bytes": bytes_text, "duration": duration, "json": partial(json.dumps, ensure_ascii=False)}
TEMPLATES.tests["contains"] = operator.contains


def write_report(history: History, folder: Path) -> None:
    write_text(folder / "report.html", render_report(history))
    write_csv(folder / "results.csv", ("site", "metric", "value", "low", "high", "patients"), _results(history))
    headline = get_task(history.job["task"]).headline
    rounds = (
        (own.round, own.seconds, own.training.pooled["loss"], own.validation and own.validation.pooled[headline])
        for own in history.rounds
    )
    write_csv(folder / "rounds.csv", ("round", "seconds", "training_loss", f"validation_{headline}"), rounds)


def _by_site(own: Scores | Estimates | None) -> list[tuple[str, Mapping]]:
    return [(POOLED, own.pooled), *own.sites.items()] if own else []


def _results(history: History) -> Iterator[tuple]:
    intervals = dict(_by_site(history.intervals))
    for site, metrics in _by_site(history.test):
        for name, value in metrics.items():
            own = intervals.get(site, {}).get(name)
            yield site, name, value, own and own.low, own and own.high, own and own.patients
    for site, cause in history.missing.items():
        yield site, f"absent: {cause}", None, None, None, None


def render_report(history: History) -> str:
    task = get_task(history.job["task"])
    metric, headline = task.headline, task.labels[task.headline]
    estimates = dict(_by_site(history.estimates(task.interval_metrics)))
    baseline = dict(_by_site(history.baseline))
    pairs = {site: {"Baseline": baseline.get(site, {}), "This run": own} for site, own in estimates.items()}
    rows = {site: {name: own[metric] for name, own in both.items() if metric in own} for site, both in pairs.items()}
    rocs = ({POOLED: history.roc} if history.roc else {}) | history.site_rocs
    points = {site: [point] for site, own in _by_site(history.test) if (point := operating_point(own))}
    classes = {site: own for site, own in history.classes.items() if any(own.values())}
    return TEMPLATES.get_template("run.html").render(
        run=history,
        name=f"{history.job['task']}-{history.job['strategy'] if history.job['rounds'] else 'evaluate'}",
        metric=metric,
        headline=headline,
        labels={name: task.labels[name] for name in task.interval_metrics},
        caveats=caveats(history),
        estimates=estimates,
        baseline=baseline,
        difference=dict(_by_site(history.difference)),
        intervals=figures.intervals(rows, f"Test {headline}") if history.intervals and any(rows.values()) else "",
        test=score_table(history.test, history) if history.test else None,
        curves=list(_curves(history, metric, headline)),
        rocs=[figures.roc_curves(rocs), figures.operating_points(points)] if rocs and points else [],
        classes=figures.class_bars(classes, "Samples") if classes else "",
    )


def operating_point(metrics: Metrics) -> tuple[float, float] | None:
    specificity, sensitivity = metrics.get("specificity"), metrics.get("sensitivity", metrics.get("recall"))
    return None if specificity is None or sensitivity is None else (specificity, sensitivity)


def _curves(history: History, metric: str, headline: str) -> Iterator[str]:
    validation = {record.round: record.validation for record in history.rounds if record.validation}
    training = {record.round: record.training for record in history.rounds}
    for rounds, name, label in ((validation, metric, f"Validation {headline}"), (training, "loss", "Training loss")):
        if any(scores.pooled[name] is not None for scores in rounds.values()):
            series = {POOLED: {number: scores.pooled[name] for number, scores in rounds.items()}}
            for site in history.samples:
                series.setdefault(site, {n: scores.sites.get(site, {}).get(name) for n, scores in rounds.items()})
            yield figures.curves(series, label, best=history.best_round)

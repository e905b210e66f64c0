"""A study's report: one offline HTML page, with CSV beside it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from fedward.core.files import write_text
from fedward.core.intervals import Estimate
from fedward.core.spreadsheets import write_csv
from fedward.report import figures
from fedward.report.findings import FILE_NAME, CellRecord, Findings, Setting
from fedward.report.page import TEMPLATES, operating_point
from fedward.report.text import epsilon_text, interval_text, verdict
from fedward.tasks import get_task

MOST_ROWS_IN_A_FIGURE = 18
MOST_HEAT_MAPS = 48
Item = TypeVar("Item")


def write_study(findings: Findings, out: Path) -> None:
    header = ("setting", "site", "arm", "metric", "value", "low", "high", "patients", "verdict")
    write_csv(out / "results.csv", header, (row for setting in findings.settings for row in _results(setting)))
    keys = list(dict.fromkeys(key for cell in findings.cells for key in cell.point))
    facts = [name for name in CellRecord.model_fields if name not in ("point", "is_local")]
    rows = (
        [*(getattr(cell, name) for name in facts), *(str(cell.point.get(key, "")) for key in keys)]
        for cell in findings.cells
    )
    write_csv(out / "cells.csv", [*facts, *keys], rows)
    write_text(out / "report.html", _render(findings))
    write_text(out / FILE_NAME, findings.model_dump_json(indent=1) + "\n")


def _results(setting: Setting) -> Iterator[tuple]:
    lines = [(row.site, arm, own, False) for row in setting.rows for arm, own in row.arms.items()]
    lines += [
        (row.site, f"federated minus {arm}", own, True) for row in setting.rows for arm, own in row.differences.items()
    ]
    for own in setting.strategies:
        where = setting.rows[0].site
        lines += [(where, own.name, own.test, False), (where, f"{own.name} minus FedAvg", own.from_fedavg, True)]
    for site, arm, metrics, is_difference in lines:
        for name, e in metrics.items():
            yield (
                setting.label,
                site,
                arm,
                name,
                e.value,
                e.low,
                e.high,
                e.patients,
                verdict(e) if is_difference else "",
            )


def study_caveats(findings: Findings) -> list[str]:
    notes, statuses = [], Counter(cell.status for cell in findings.cells)
    if findings.synthetic_data:
        notes.append("This study used synthetic data. Its figures say nothing about real patients.")
    if any(setting.leaks for setting in findings.settings):
        notes.append("A stratified split puts each patient on both sides. It leaks, and its figures flatter.")
    if findings.has_patient_ids is False:
        notes.append("Some data has no patient ids. A sequence or an image stands in, so intervals may be too narrow.")
    if lost := statuses["diverged"] + statuses["failed"]:
        notes.append(
            f"{lost} of {len(findings.cells)} runs diverged or failed, and are left out. cells.csv has each cause."
        )
    return notes + [f"{site} took no part: {cause}." for site, cause in findings.absent.items()]


def answer(setting: Setting, task: str) -> str:
    """In a sentence or three."""
    metric, row = get_task(task).headline, setting.rows[0]
    arms = {arm: own[metric] for arm, own in row.arms.items() if metric in own}
    if not (lead := next((arm for arm in ("federated", "central", "local") if arm in arms), None)):
        return "No arm has a test score."
    sentences = [
        f"{lead.title()} training reached a test {get_task(task).labels[metric]} of {interval_text(arms[lead])}."
    ]
    for arm, words in (("local", "each site going alone"), ("central", "pooling the data")):
        if gain := row.differences.get(arm, {}).get(metric):
            sentences.append(f"Against {words}: {verdict(gain)}, {interval_text(gain, signed=True)}.")
    return " ".join(sentences)


def _render(findings: Findings) -> str:
    task, settings = get_task(findings.task), findings.settings
    metric, headline = task.headline, task.labels[task.headline]

    def titled(own: Setting) -> str:
        return own.label if len(settings) > 1 else ""

    return TEMPLATES.get_template("study.html").render(
        study=findings,
        metric=metric,
        headline=headline,
        search_by=task.labels.get(findings.search_by, findings.search_by),
        caveats=study_caveats(findings),
        answers=[(own, answer(own, findings.task), _forest(own, metric, headline)) for own in settings],
        convergence=[
            figures.curves(own.curves, f"Validation {headline}", titled(own)) for own in settings if own.curves
        ],
        rocs=[
            figures.roc_curves({arm.title(): roc for arm, roc in own.rocs.items()}, titled(own))
            for own in settings
            if own.rocs
        ],
        points=[figures.operating_points(found, titled(own)) for own in settings if (found := _points(own))],
        by_sites=list(_by_sites(settings, metric, headline)),
        heat_maps=list(_heat_maps(findings)),
        sizes=[
            figures.class_bars(
                {site: size.classes for site, size in own.sizes.items()},
                "Samples",
                f"{own.sites} sites, {own.partition}",
            )
            for own in {(own.partition, own.sites): own for own in settings}.values()
            if any(any(size.classes.values()) for size in own.sizes.values())
        ],
        by_privacy=list(_by_privacy(settings, metric, headline)),
        statuses=Counter(cell.status for cell in findings.cells),
    )


def _forest(setting: Setting, metric: str, headline: str) -> str:
    rows = {
        row.site: {arm.title(): own[metric] for arm, own in row.arms.items() if metric in own} for row in setting.rows
    }
    shown = dict([own for own in rows.items() if own[1]][:MOST_ROWS_IN_A_FIGURE])
    return figures.intervals(shown, f"Test {headline}") if shown else ""


def _points(setting: Setting) -> dict[str, list[tuple[float, float]]]:
    found = defaultdict(list)
    for row in setting.rows:
        for arm, own in row.arms.items():
            if point := operating_point({name: estimate.value for name, estimate in own.items()}):
                found[arm.title()].append(point)
    return found


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _series(steps: dict[str, Setting], metric: str) -> dict[str, dict[str, Estimate]]:
    series: dict[str, dict[str, Estimate]] = defaultdict(dict)
    for step, setting in steps.items():
        arms = {arm.title(): own for arm, own in setting.rows[0].arms.items() if arm != "federated"}
        for name, own in ({own.name: own.test for own in setting.strategies} | arms).items():
            if metric in own:
                series[name][step] = own[metric]
    return series


def _by_sites(settings: Sequence[Setting], metric: str, headline: str) -> Iterator[str]:
    for group in _grouped(settings, lambda own: (own.variant, own.partition, own.privacy)):
        steps = {str(own.sites): own for own in sorted(group, key=lambda own: own.sites)}
        if len(steps) > 1 and (series := _series(steps, metric)):
            title = ", ".join(filter(None, (group[0].variant, group[0].partition, group[0].privacy)))
            yield figures.trend(series, "Sites", f"Test {headline}", title)


def _by_privacy(settings: Sequence[Setting], metric: str, headline: str) -> Iterator[str]:
    for group in _grouped(settings, lambda own: (own.variant, own.partition, own.sites)):
        ordered = sorted(group, key=lambda own: -(own.epsilon or float("inf")))
        steps = {f"{own.privacy}\n{epsilon_text(own.epsilon) if own.epsilon else '∞'}": own for own in ordered}
        if len(steps) > 1 and (series := _series(steps, metric)):
            title = ", ".join(filter(None, (group[0].variant, f"{group[0].sites} sites", group[0].partition)))
            yield figures.trend(series, "Privacy setting, and its ε: stronger to the right", f"Test {headline}", title)


def _heat_maps(findings: Findings) -> Iterator[str]:
    """Over the two longest axes of each grid, at the best of the others."""
    lower = findings.search_by == "loss"
    searches = _grouped((cell for cell in findings.cells if not cell.is_local), lambda cell: cell.contender)
    for cells in searches[:MOST_HEAT_MAPS]:
        lengths = {key: len({str(cell.point[key]) for cell in cells}) for key in cells[0].point}
        if not (keys := sorted((key for key in lengths if lengths[key] > 1), key=lambda key: -lengths[key])):
            continue
        across, down = [*keys, ""][:2]
        found: dict[tuple[str, str], list[float | str]] = defaultdict(list)
        for repeats in _grouped(cells, lambda cell: repr(cell.point)):
            found[str(repeats[0].point[across]), str(repeats[0].point.get(down, ""))].append(_score(repeats))
        best = {
            place: (min if lower else max)((v for v in own if isinstance(v, float)), default=own[0])
            for place, own in found.items()
        }
        yield figures.heat_map(best, (across, down), cells[0].contender, lower)


def _score(repeats: Sequence[CellRecord]) -> float | str:
    scores = [cell.validation for cell in repeats if cell.status == "completed" and cell.validation is not None]
    lost = [cell.status for cell in repeats if cell.status in ("diverged", "failed")]
    return lost[0] if lost else fmean(scores) if scores else "pruned" if repeats[0].status == "pruned" else "no score"

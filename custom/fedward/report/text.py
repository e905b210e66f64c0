"""Figures and caveats as people read them, in the terminal and on the page."""

import math

from rich.filesize import decimal

from fedward.core.intervals import Estimate
from fedward.server.history import NO_TRAINING_DATA, History, Scores
from fedward.tasks import get_task

UNDEFINED = "not defined"


def figure(value: object) -> str:
    if value is None:
        return UNDEFINED
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def interval_text(own: Estimate, signed: bool = False, bare: bool = False) -> str:
    """`bare` leaves the figure itself out."""
    form = "+.3f" if signed else ".3f"
    reach = "no interval" if own.low is None else f"{own.low:{form}} to {own.high:{form}}"
    return (reach if bare else f"{own.value:{form}} ({reach})").replace("-", "−")


def verdict(difference: Estimate) -> str:
    return {1: "better", -1: "worse", 0: "no clear difference", None: "cannot tell"}[difference.sign]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def bytes_text(count: float) -> str:
    return decimal(round(count)) if count else "none"


def epsilon_text(value: float | None) -> str:
    """Rounded up, so that it never promises more than was measured."""
    if value is None:
        return "unbounded"
    return f"{math.ceil(value):,}" if value >= 1000 else f"{math.ceil(value * 1000) / 1000:.3f}"


def privacy_text(history: History) -> str:
    privacy = history.privacy
    spent = ", ".join(f"{site} {epsilon_text(own['epsilon'])}" for site, own in privacy.get("sites", {}).items())
    total = f" With the runs that it started from: {epsilon_text(privacy['epsilon'])}." if "earlier" in privacy else ""
    return f"Privacy spent for each {privacy['unit']}, as ε at δ = {privacy['delta']:g}: {spent}.{total}"


def score_table(scores: Scores, history: History) -> tuple[list[str], list[list[str]]]:
    """The header and rows, pooled first, without the metrics that are defined nowhere."""
    labels = dict(get_task(history.job["task"]).labels)
    if unit := history.privacy["unit"]:
        labels["samples"] = f"{unit.title()}s, about"
    rows = [("All sites", scores.pooled), *scores.sites.items()]
    first = next(iter(labels))
    shown = [name for name in labels if name == first or any(metrics.get(name) is not None for _, metrics in rows)]
    header = ["Site", *(labels[name] for name in shown)]
    return header, [[site, *(figure(metrics.get(name)) for name in shown)] for site, metrics in rows]


def before_and_after(history: History) -> tuple[list[str], list[list[str]]]:
    labels, rows = get_task(history.job["task"]).labels, []
    if history.intervals and history.baseline and history.difference:
        for name, gain in history.difference.pooled.items():
            both = (interval_text(own.pooled[name]) for own in (history.baseline, history.intervals))
            rows.append([labels[name], *both, interval_text(gain, signed=True), verdict(gain)])
    return ["Held-out data", "Before", "After", "Change", "Verdict"], rows


def caveats(history: History) -> list[str]:
    notes = list(history.notes)
    if history.synthetic_data:
        notes.append("This run used synthetic data. Its figures say nothing about real patients.")
    if history.quick_settings:
        notes.append("The sites had no settings, so it used the job's quick settings and no pretrained weights.")
    if not history.job["rounds"]:
        notes.append("Nothing was trained. Sites that may have trained the model scored only their test patients.")
    if history.job.get("local_norm"):
        notes.append("Each site kept its normalisation layers, so each has a model of its own. These are their scores.")
    if history.stopped:
        notes.append(f"Training stopped early: {history.stopped}.")
    if history.privacy["unit"]:
        noisy = "Counts and scores carry privacy noise, which can swamp a small site's"
        scores = noisy if history.test else "The sites withheld their scores"
        notes += [privacy_text(history), f"{scores}. For exact ones, run `fedward evaluate` at a site."]
    if history.best_round and not any(r.validation and r.validation.pooled["samples"] for r in history.rounds):
        notes.append("No round could be validated, so the model is the last round's.")
    empty = [site for site, own in (history.test.sites if history.test else {}).items() if not own["samples"]]
    if empty and not history.privacy["unit"]:
        notes.append(f"Too few test patients to release a score at: {', '.join(empty)}.")
    return notes + absences(history)


def absences(history: History) -> list[str]:
    """A sentence for each site that missed some or all of the run, with the cause."""
    notes = [
        f"{site} {'is not in the test results' if site in history.samples else 'took no part'}: {cause}."
        for site, cause in history.missing.items()
    ]
    for site, samples in history.samples.items():
        if history.job["rounds"] and samples and not samples["train"]:
            notes.append(f"{site} did not train: {NO_TRAINING_DATA}.")
        if causes := [record.dropped[site] for record in history.rounds if site in record.dropped]:
            notes.append(f"{site} was dropped in {len(causes)} of {len(history.rounds)} rounds: {causes[-1]}.")
    return notes

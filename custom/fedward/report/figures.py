"""Figures as inline SVG."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedward.server.history import Scores

MOST_NAMED_SITES = 10
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a site's name stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}


def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


@mpl.rc_context(_STYLE)
def curve(rounds: Sequence[tuple[int, Scores]], sites: Sequence[str], metric: str, label: str, best: int | None) -> str:
    """One metric over the rounds. A site has the same colour in every figure."""
    figure = Figure(figsize=(5.2, 3.6), layout="constrained")
    axes = figure.subplots()
    numbers = [number for number, _ in rounds]
    marker = "o" if len(rounds) <= 40 else ""
    named = len(sites) <= MOST_NAMED_SITES
    lines = []
    for index, site in enumerate(sites):
        values = [_plottable(scores.sites.get(site, {}).get(metric)) for _, scores in rounds]
        lines += axes.plot(numbers, values, color=f"C{index}" if named else "0.7", lw=1, marker=marker, ms=3)
    pooled = [_plottable(scores.pooled.get(metric)) for _, scores in rounds]
    entries = list(zip(lines, sites, strict=True)) if named else [(lines[0], "Each site")]
    entries.insert(0, (axes.plot(numbers, pooled, color="black", lw=2, marker=marker, ms=4)[0], "All sites"))
    if best is not None:
        entries.append((axes.axvline(best, color="0.4", ls=":", lw=1), "Best round"))
    axes.set(xlabel="Round", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="0.92")
    figure.legend(*zip(*entries, strict=True), loc="outside lower center", ncols=3, frameon=False)
    return to_svg(figure)


def _plottable(value: float | None) -> float:
    return math.nan if value is None else value

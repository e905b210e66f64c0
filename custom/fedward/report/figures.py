"""Figures as inline SVG."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedward.core.intervals import Estimate
from fedward.server.history import Roc

MOST_NAMED = 10
MOST_CHARACTERS = 28
POOLED = "All sites"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a site's name stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "font.size": 10,
    "axes.titlesize": 10,
}
_COLOURS = {POOLED: "black", "Central": "black", "Local": "#d97706", "Federated": "#1f6fd0"}
_OTHER_COLOURS = (
    "#1f6fd0", "#2a9d5c", "#c2378f", "#7b5cd6", "#17a5b8", "#b3261e", "#8c6d31", "#6b7280", "#9aa820", "#d97706",
)  # fmt: skip
_MARKERS: dict[str, Any] = {"Central": "s", "Local": "^"}


def _canvas(title: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=10, wrap=True)
    return figure, figure.subplots()


def _svg(figure: Figure, legend: Mapping[str, Any] | None = None) -> str:
    if legend:
        labels = list(map(_short, legend))
        figure.legend(
            legend.values(),
            labels,
            loc="outside lower center",
            ncols=3 if max(map(len, labels)) < 18 else 2,
            frameon=False,
        )
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _short(name: str) -> str:
    return name if len(name) <= MOST_CHARACTERS else f"{name[: MOST_CHARACTERS - 1]}…"


def _colours(names: Sequence[str]) -> dict[str, str]:
    """Too many to tell apart are all grey."""
    others = [name for name in names if name not in _COLOURS]
    return _COLOURS | {name: _OTHER_COLOURS[n] if len(others) <= MOST_NAMED else "0.7" for n, name in enumerate(others)}


def _lines(axes: Axes, series: Mapping[str, tuple[Sequence[float], Sequence[float]]], dots: bool) -> dict[str, Any]:
    colours, legend = _colours(list(series)), {}
    for name, (across, up) in series.items():
        style = {"lw": 2, "zorder": 3} if name == POOLED else {"lw": 1.3}
        (line,) = axes.plot(across, up, color=colours[name], marker="o" if dots else "", ms=3, **style)
        legend["Each site" if colours[name] == "0.7" else name] = line
    return legend


@mpl.rc_context(_STYLE)
def curves(
    series: Mapping[str, Mapping[int, float | None]], label: str, title: str = "", best: int | None = None
) -> str:
    """One metric over the rounds."""
    figure, axes = _canvas(title)
    points = {name: (list(own), [math.nan if v is None else v for v in own.values()]) for name, own in series.items()}
    legend = _lines(axes, points, dots=max(map(len, series.values())) <= 40)
    if best is not None:
        legend["Best round"] = axes.axvline(best, color="0.4", ls=":", lw=1)
    axes.set(xlabel="Round", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return _svg(figure, legend)


@mpl.rc_context(_STYLE)
def roc_curves(rocs: Mapping[str, Roc], title: str = "") -> str:
    figure, axes = _canvas(title, 4.2)
    axes.plot([0, 1], [0, 1], color="0.8", ls="--", lw=1)
    points = {name: ([1 - value for value in own.specificity], own.sensitivity) for name, own in rocs.items()}
    legend = _lines(axes, points, dots=False)
    axes.set(xlabel="False positive rate", ylabel="Sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _svg(figure, legend)


@mpl.rc_context(_STYLE)
def operating_points(points: Mapping[str, Sequence[tuple[float, float]]], title: str = "") -> str:
    """Specificity and sensitivity. A name's first point is drawn large."""
    (figure, axes), colours, legend = _canvas(title, 4.2), _colours(list(points)), {}
    for name, own in points.items():
        (across, up), sizes = np.transpose(own), [70, *[16] * (len(own) - 1)]
        marks = axes.scatter(across, up, sizes, color=colours[name], marker=_MARKERS.get(name, "o"), alpha=0.8)
        legend["Each site" if colours[name] == "0.7" else name] = marks
    axes.set(xlabel="Specificity", ylabel="Sensitivity", xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
    axes.grid()
    return _svg(figure, legend)


def _reach(own: Estimate) -> list[list[float]] | None:
    return (
        None if own.low is None or own.high is None else [[max(own.value - own.low, 0)], [max(own.high - own.value, 0)]]
    )


@mpl.rc_context(_STYLE)
def intervals(rows: Mapping[str, Mapping[str, Estimate]], label: str, title: str = "") -> str:
    """For each row, each series' figure with its interval."""
    names = list(dict.fromkeys(name for own in rows.values() for name in own))
    (figure, axes), colours, legend = _canvas(title, 1.5 + len(rows) * (0.15 + 0.12 * len(names))), _colours(names), {}
    for place, row in enumerate(rows.values()):
        for name, own in row.items():
            height = place + 0.7 * ((names.index(name) + 0.5) / len(names) - 0.5)
            style: dict[str, Any] = {"color": colours[name], "marker": _MARKERS.get(name, "o")}
            legend[name] = axes.errorbar(own.value, height, xerr=_reach(own), ms=5, **style)[0]
    axes.set_yticks(range(len(rows)), list(map(_short, rows)))
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x")
    return _svg(figure, legend if len(names) > 1 else None)


@mpl.rc_context(_STYLE)
def trend(series: Mapping[str, Mapping[str, Estimate]], across: str, label: str, title: str = "") -> str:
    """Each series' figure, with its interval, at each of a few named steps."""
    (figure, axes), colours, legend = _canvas(title), _colours(list(series)), {}
    steps = list(dict.fromkeys(step for own in sorted(series.values(), key=len, reverse=True) for step in own))
    for index, (name, own) in enumerate(series.items()):
        places = [steps.index(step) + 0.04 * (index - (len(series) - 1) / 2) for step in own]
        (legend[name],) = axes.plot(
            places, [e.value for e in own.values()], color=colours[name], marker="o", ms=4, lw=1.3
        )
        for place, estimate in zip(places, own.values(), strict=True):
            axes.errorbar(place, estimate.value, _reach(estimate), color=colours[name], lw=0.8, alpha=0.6)
    axes.set_xticks(range(len(steps)), steps, fontsize=9)
    axes.set(xlabel=across, ylabel=label)
    axes.grid(axis="y")
    return _svg(figure, legend)


@mpl.rc_context(_STYLE)
def heat_map(
    cells: Mapping[tuple[str, str], float | str], names: tuple[str, str], title: str, lower_is_better: bool
) -> str:
    """`cells` holds a score, or a word for why there is none, by column and row."""
    columns, rows = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    figure, axes = _canvas(title, 1.3 + 0.42 * len(rows))
    scores = np.array([[v if isinstance(v := cells.get((c, r)), float) else np.nan for c in columns] for r in rows])
    merits = np.ma.masked_invalid(-scores if lower_is_better else scores)
    shades = (merits - merits.min()) / (merits.max() - merits.min() + 1e-12)
    axes.pcolormesh(shades, cmap="Blues", vmin=-0.1, vmax=1.7, edgecolors="white")
    for (column, row), value in cells.items():
        text = f"{value:.3f}" if isinstance(value, float) else value
        axes.text(columns.index(column) + 0.5, rows.index(row) + 0.5, text, ha="center", va="center", fontsize=8)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlabel=names[0], ylabel=names[1])
    return _svg(figure)


@mpl.rc_context(_STYLE)
def class_bars(sites: Mapping[str, Mapping[str, int]], label: str, title: str = "") -> str:
    names = list(dict.fromkeys(name for own in sites.values() for name, count in own.items() if count))
    (figure, axes), legend, left = _canvas(title, 1.5 + min(0.25 * len(sites), 4)), {}, np.zeros(len(sites))
    for name, colour in zip(names, _OTHER_COLOURS, strict=False):
        counts = np.array([own.get(name, 0) for own in sites.values()])
        legend[name] = axes.barh(range(len(sites)), counts, left=left, color=colour)
        left = left + counts
    every = math.ceil(len(sites) / 24)
    axes.set_yticks(range(0, len(sites), every), list(map(_short, sites))[::every])
    axes.set(xlabel=label, ylim=(len(sites) - 0.4, -0.6))
    return _svg(figure, legend)

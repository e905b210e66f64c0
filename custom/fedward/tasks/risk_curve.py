"""The picture of a score over time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def save_curve(
    path: Path,
    seconds: np.ndarray,
    scores: np.ndarray,
    label: str,
    threshold: float | None,
    alarms: Sequence[float] = (),
) -> None:
    """A score of NaN leaves a gap."""
    longest = seconds.max(initial=0)
    unit, length = ("Hours", 3600) if longest > 7200 else ("Minutes", 60) if longest > 180 else ("Seconds", 1)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(seconds / length, scores, lw=1, marker="." if len(scores) < 300 else "", ms=4, label=label)
    if threshold is not None:
        axes.axhline(threshold, color="0.4", ls="--", lw=1, label=f"Threshold, {threshold:.2f}")
    if len(alarms):
        axes.vlines(np.divide(alarms, length), 0, 1, color="C3", lw=2, label="Alarm")
    axes.set(xlabel=f"{unit} from the start", ylabel=label, ylim=(-0.02, 1.02))
    axes.set_title(path.stem, loc="left", parse_math=False)
    axes.set_title("Research software, not a medical device", loc="right", fontsize=8, color="0.4")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)

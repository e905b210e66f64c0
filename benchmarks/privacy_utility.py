"""Utility against ε for each task's -dp job. Writes docs/privacy-utility.svg, and prints the table.

Scores are exact ones on the test side, taken outside the guarantee. The real series need FEDWARD_TEST_DATA.
Results are kept in benchmarks/.work, so an interrupted run goes on.
"""

import csv
import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from common import HERE
from matplotlib.figure import Figure

from fedward.core.messages import pool
from fedward.flare.jobs import default_job
from fedward.site.datasets import simulated_sites
from fedward.site.scoring import load_model, load_samples, score_records
from fedward.site.splits import split_independently
from fedward.study.engine import run_in_process
from fedward.tasks import get_task
from fedward.tasks.synthetic import write_sites

WORK = HERE / ".work"
EPSILONS = (1, 3, 8, None)
METRICS = {"polyp": "dice", "seizure": "auroc", "pain": "auroc"}
Sites = Mapping[str, Path]


class Series(NamedTuple):
    task: str
    label: str
    sites: Callable[[], Sites]
    changes: dict[str, object]
    repeats: int = 3


def real(*parts: str) -> Path:
    return Path(os.environ["FEDWARD_TEST_DATA"], *parts).absolute()


def dealt(table: Path, count: int) -> Sites:
    """A table's patients, dealt out to sites in turn."""
    rows = list(csv.DictReader(table.open()))
    patients, sites = sorted({row["patient"] for row in rows}), {}
    for index in range(count):
        sites[f"site-{index + 1}"] = path = WORK / f"{table.stem}-{index + 1}.csv"
        own = [row for row in rows if patients.index(row["patient"]) % count == index]
        if not path.exists():
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, rows[0].keys())
                writer.writeheader()
                writer.writerows(row | {"path": table.parent / row["path"]} if "path" in row else row for row in own)
    return sites


def synthetic(task: str, patients: int) -> Sites:
    folder = WORK / f"{task}-{patients}"
    if not folder.exists():
        sites = write_sites(task, folder.with_suffix(".part"), 3 if task != "polyp" else 2, patients=patients)
        for site in sites.values() if task == "polyp" else ():
            name_patients(site)
        folder.with_suffix(".part").rename(folder)
    return {site.name: site for site in sorted(folder.iterdir())}


def name_patients(site: Path) -> None:
    """Polyp layouts have no patient ids, so call each three frames in a row, which may be one sequence, a patient."""
    images, masks = (sorted(f.iterdir(), key=lambda p: (len(p.name), p.name)) for f in sorted(site.glob("[iOmG]*/")))
    if images[0].parent.name == "Ground Truth":
        images, masks = masks, images
    pairs = enumerate(zip(images, masks, strict=True))
    rows = [f"{image.relative_to(site)},{index // 3},{mask.relative_to(site)}\n" for index, (image, mask) in pairs]
    (site / "manifest.csv").write_text("path,patient,mask\n" + "".join(rows))


RECORD, PATIENT = {"privacy.unit": "record"}, {"privacy.unit": "patient"}
SMALL_POLYPS = PATIENT | {"image_size": 64, "privacy.sample_rate": 0.3, "privacy.steps": 5}
SERIES = [
    Series(
        "seizure",
        "record, real: 5 patients' table",
        lambda: dealt(real("eeg", "chbmit-detection-features.csv"), 1),
        RECORD | {"test_fraction": 0.3},  # at the default, none of the five is tested
    ),
    Series("seizure", "patient, synthetic: 3 sites of 30", partial(synthetic, "seizure", 30), {}),
    Series("seizure", "patient, synthetic: 3 sites of 200", partial(synthetic, "seizure", 200), {}),
    Series(
        "pain",
        "record, real: 204 photographs, smiling",
        lambda: dealt(real("faces", "london", "manifest.csv"), 3),
        RECORD,
    ),
    Series("pain", "patient, synthetic: 3 sites of 30", partial(synthetic, "pain", 30), {}),
    Series("pain", "patient, synthetic: 3 sites of 200", partial(synthetic, "pain", 200), {}, 2),
    Series(
        "polyp",
        "record, real: Kvasir and ClinicDB",
        lambda: {n: real("polyp", n) for n in ("Kvasir-SEG", "CVC-ClinicDB")},
        {"image_size": 128},
        1,
    ),
    Series("polyp", "patient, synthetic: 2 sites of 30", partial(synthetic, "polyp", 18), SMALL_POLYPS, 2),
    Series("polyp", "patient, synthetic: 2 sites of 200", partial(synthetic, "polyp", 120), SMALL_POLYPS, 1),
]


def measure(series: Series, epsilon: float | None, side: str = "test") -> float:
    """No privacy is the same steps without clipping or noise."""
    budget = {"privacy.epsilon": epsilon} if epsilon else {"privacy.noise": 0, "privacy.clip": None}
    job, sites = default_job(series.task, "fedavg", True).changed(series.changes | budget), series.sites()
    with TemporaryDirectory() as out:
        run_in_process(job, simulated_sites(job, sites), Path(out))
        model, job, card = load_model(Path(out))
    scores = []
    for data in sites.values():
        fractions = job.validation_fraction, job.test_fraction
        parts = split_independently(load_samples(job, data)[1], f"seed:{job.seed}".encode(), *fractions)
        scores.append(score_records(parts[side], job, model, None))
    return get_task(job.task).metrics(pool(scores), card.threshold)[METRICS[job.task]]


def results_of(series: Series) -> list[list[float]]:
    path = WORK / f"{series.task} {series.label}.json".replace(":", "")
    if not path.exists():
        path.write_text(json.dumps([[measure(series, e) for _ in range(series.repeats)] for e in EPSILONS]))
    return json.loads(path.read_text())


def main() -> None:
    WORK.mkdir(exist_ok=True)
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panels = dict(zip(METRICS, figure.subplots(1, len(METRICS), sharey=True), strict=True))
    for series in SERIES:
        results = np.array(results_of(series))
        print(
            f"| {series.task} | {series.label} | {series.repeats} |",
            *(f"{own:.2f} |" for own in results.mean(1)),
            flush=True,
        )
        style = "o-" if "real" in series.label else "s--"
        (line,) = panels[series.task].plot(["1", "3", "8", "none"], results.mean(1), style, label=series.label)
        panels[series.task].vlines(range(4), results.min(1), results.max(1), color=line.get_color())
    for task, axes in panels.items():
        if METRICS[task] == "auroc":
            axes.axhline(0.5, color="0.5", ls=":", label="chance")
        axes.set(title=f"{task}: test {get_task(task).labels[METRICS[task]]}", xlabel="ε, at δ = 1e-5", ylim=(0, 1.02))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), frameon=False)
    figure.savefig(HERE.parent / "docs" / "privacy-utility.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

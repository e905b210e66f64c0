"""What a study promises, on synthetic data. Arguments choose among `coverage`, `pruning` and `memory`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import numpy as np
from common import peak_bytes, publish
from scipy.special import expit

from fedward import api
from fedward.site.patient_scores import PatientScores
from fedward.study.comparing import measure
from fedward.tasks import binary, get_task
from fedward.tasks.data import Record
from fedward.tasks.polyp.metrics import unsized
from fedward.tasks.synthetic import write_sites

REPEATS, COUNTS = 1000, (5, 10, 20, 50)
PAGE = "studies.md"


def _dice(rng: np.random.Generator) -> list[dict]:
    """One patient under two models: 1 to 20 images, skewed towards 1, of which a tenth are missed altogether."""
    images = rng.integers(1, 21)
    logits, found = rng.normal(1.8, 0.8) + rng.normal(0, 0.7, images), rng.random(images) > rng.beta(1, 9)
    each = (expit(logits) * found, expit(logits + rng.normal(-0.3, 0.4)) * found)
    return [unsized([images, own.sum(), own.sum()]) for own in each]


def _frames(rng: np.random.Generator) -> list[dict]:
    """One patient under two models: 20 to 200 frames, with a level, a separation and a prevalence of their own."""
    labels = (rng.random(rng.integers(20, 201)) < rng.beta(2, 5)).astype(int)
    logits = rng.normal(-0.8, 0.7) + rng.normal(1.6, 0.7) * labels + rng.normal(size=len(labels))
    worse = logits + rng.normal(0, 0.5) + rng.normal(0, 0.6, len(labels))
    return [binary.score_samples(expit(own), labels) for own in (logits, worse)]


def coverage(folder: Path) -> None:
    rows = []
    for name, draw, metrics in (("polyp", _dice, ["dice"]), ("pain", _frames, ["auroc", "f1", "recall"])):
        task, rng, hits = get_task(name), np.random.default_rng(0), {}
        people = [draw(rng) for _ in range(5000)]
        records = [Record(None, 1, str(number)) for number in range(len(people))]
        models = [PatientScores.of(task, records, (own[model] for own in people), 0.5) for model in (0, 1)]
        first, second = (own.metrics for own in models)
        for count in COUNTS:
            for _ in range(REPEATS):
                chosen = rng.choice(len(people), count, replace=False)
                ours, theirs = (measure([PatientScores(task, list(map(str, chosen)), m.rows[chosen])]) for m in models)
                figures, gains = ours.figures(), ours.minus(theirs)
                for metric in metrics:
                    label, gain = task.labels[metric], first[metric] - second[metric]
                    pairs = {
                        f"{label} of {first[metric]:.2f}": (figures, first[metric]),
                        f"A difference in {label}": (gains, gain),
                    }
                    for title, (found, truth) in pairs.items():
                        if metric in found and found[metric].low is not None:
                            hits.setdefault(title, {}).setdefault(count, []).append(
                                found[metric].low <= truth <= found[metric].high
                            )
        rows += [[title, *(f"{fmean(own[count]):.1%}" for count in COUNTS)] for title, own in hits.items()]
    publish("coverage", "studies.py coverage", ["Test patients", *map(str, COUNTS)], rows, PAGE)


def pruning(folder: Path) -> None:
    grid = {"lr": [1e-4, 1e-3, 0.01, 0.1], "tau": [1e-4, 1e-3, 0.01, 0.1, 1, 10], "server_lr": [0.01, 0.1, 1, 10]}
    spec = {
        "task": "seizure",
        "arms": "federated",
        "strategies": "fedadam",
        "settings": {"rounds": 64, "local_epochs": 2},
    }
    spec |= {"validation_fraction": 0.3}
    data, rows = write_sites("seizure", folder / "data", 2, patients=16), []
    api.forecast(spec, data)  # prepares the data
    for search in ("grid", "prune"):
        started = time.perf_counter()
        cells = api.study(spec | {"grid": grid, "search": search}, data, folder / search).cells
        seconds, best = time.perf_counter() - started, next(cell for cell in cells if cell.chosen)
        point = {key: [value] for key, value in best.point.items()}
        again = api.study(spec | {"grid": point, "seeds": [1, 2, 3, 4, 5]}, data, folder / "again", workers=1).cells
        scores = [cell.validation for cell in again]
        settings = ", ".join(f"{key} {value:g}" for key, value in best.point.items())
        rounds, spread = sum(cell.rounds for cell in cells), f"{fmean(scores):.3f} ± {stdev(scores):.3f}"
        rows.append([f"`{search}`", f"{rounds:,}", f"{seconds:.0f} s", settings, f"{best.validation:.3f}", spread])
    header = ["`search`", "Rounds", "Time", "Winner", "Its validation AUROC", "With five other seeds"]
    publish("pruning", "studies.py pruning", header, rows, PAGE)


def memory(folder: Path) -> None:
    rows = []
    for task, settings in (("pain", "{rounds: 3, local_epochs: 1}"), ("seizure", "{rounds: 10}")):
        (file := folder / f"{task}.yaml").write_text(
            f"{{task: {task}, synthetic: {{names: [all], patients: 74}}, partition: one_patient, settings: {settings}}}"
        )
        with peak_bytes() as peak:
            command = [sys.executable, "-m", "fedward", "study", file, "--out", folder / task]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        rows.append([f"{task}: {output.split(',')[0].strip()}, all three arms", f"{peak[0] / 1e9:.2f} GB"])
    publish("memory", "studies.py memory", ["One patient to a site", "Peak of all its processes together"], rows, PAGE)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("coverage", "pruning", "memory"):
        with TemporaryDirectory() as temporary:
            os.environ["FEDWARD_CACHE"] = temporary
            {"coverage": coverage, "pruning": pruning, "memory": memory}[chosen](Path(temporary))

"""A canary audit: an empirical lower bound on ε, which must stay under the claim and pass it once the noise is off.

A site answers the same request many times, with and without one extreme canary, and an attacker who knows everything
else guesses which. Half of the trials choose the attacker's threshold, and the others give its error rates.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy.stats import beta

from fedward.core.job import Job
from fedward.core.messages import Request
from fedward.privacy.plan import plan_for
from fedward.site.home import Home
from fedward.site.settings import SiteSettings
from fedward.site.work import work_on
from fedward.site.workload import find_placement, prepare_data, site_settings, split_data
from fedward.tasks import get_task, parse_job
from fedward.tasks.weights import get_weights

TRIALS, CLAIM, CONFIDENCE = 2000, 3.0, 0.95
SETTINGS = {"task": "seizure", "rounds": 1, "local_epochs": 1, "optimizer": "sgd", "lr": 0.01, "precision": "fp32"}
SETTINGS |= {"features": ["features_0", "features_1"], "validation_fraction": 1e-9, "test_fraction": 1e-9}


def updates(job: Job, canary_rows: int, trials: int, folder: Path) -> np.ndarray:
    """What leaves the site in each trial, short of the gate, which would answer a repeat from its store."""
    rng, own = np.random.default_rng(0), folder / str(canary_rows)
    patient = np.concatenate([np.arange(40) // 4, np.full(canary_rows, 99)])
    features = np.vstack([rng.normal(size=(40, 2)), np.full((canary_rows, 2), 1e6)])
    own.mkdir(exist_ok=True)
    np.savez(own / "t.npz", patient=patient, label=(patient == 99).astype(int), features=features)
    (own / "fedward.yaml").write_text(SiteSettings(data={"seizure": "t.npz"}, threads=1).model_dump_json())
    home = Home(own / "fedward.yaml", own, simulated=True)
    placement = find_placement(site_settings("site", home, job), home, job)
    work = split_data("site", home, job, placement, prepare_data("site", home, job, placement, lambda: None))
    torch.manual_seed(0)
    start = get_weights(get_task("seizure").build_model(job))
    request = Request(run="audit", job={}, seconds=1, round=1, train=True)
    results = (work_on("site", request, start, work, lambda: None).weights for _ in range(trials))
    return np.array([np.concatenate([(result[name] - start[name]).ravel() for name in start]) for result in results])


def bound(absent: np.ndarray, present: np.ndarray, threshold: float, delta: float) -> float:
    """From Clopper–Pearson limits on the attacker's hits and false alarms."""
    hits, alarms, tail = (present > threshold).sum(), (absent > threshold).sum(), (1 - CONFIDENCE) / 2
    least_hits = beta.ppf(tail, hits, len(present) - hits + 1) if hits else 0
    most_alarms = beta.ppf(1 - tail, alarms + 1, len(absent) - alarms) if alarms < len(absent) else 1
    return float(np.log(max(least_hits - delta, most_alarms) / most_alarms))


def audit(job: Job, canary_rows: int, direction: np.ndarray, folder: Path) -> float:
    absent, present = (updates(job, rows, TRIALS, folder) @ direction for rows in (0, canary_rows))
    half, delta = TRIALS // 2, job.privacy.delta
    candidates = np.quantile(absent[:half], np.linspace(0.5, 1, 201)) + 1e-9
    threshold = max(candidates, key=lambda own: bound(absent[:half], present[:half], own, delta))
    return bound(absent[half:], present[half:], threshold, delta)


if __name__ == "__main__":
    print("| Unit | Claimed ε | Lower bound | With the noise off |")
    for unit, canary_rows in (("record", 1), ("patient", 50), ("site", 5000)):
        with TemporaryDirectory() as temporary:
            os.environ["FEDWARD_CACHE"], folder = temporary, Path(temporary)
            privacy = {
                "unit": unit,
                "epsilon": CLAIM,
                "clip": 0.001,
                "sample_rate": 1,
                "steps": 1,
                "statistics_share": 0,
            }
            job = parse_job(SETTINGS | {"privacy": privacy})
            noiseless = job.changed({"privacy.noise": 0})
            direction = (updates(noiseless, canary_rows, 1, folder) - updates(noiseless, 0, 1, folder))[0]
            direction /= np.linalg.norm(direction)
            bounds = [audit(own, canary_rows, direction, folder) for own in (job, noiseless)]
            print(f"| {unit} | {plan_for(job).epsilon:.2f} | {bounds[0]:.2f} | {bounds[1]:.2f} |", flush=True)
            if not bounds[0] < CLAIM < bounds[1]:
                raise SystemExit("The audit failed.")

"""Telling the server how much a test's figures vary from patient to patient, in sums alone."""

import time
from contextlib import suppress
from pathlib import Path

from fedward.core.intervals import LEAST_PATIENTS, Moments, moments_of
from fedward.core.messages import Request, Spread
from fedward.site.patient_scores import Influence, PatientScores, difference
from fedward.site.workload import Workload
from fedward.tasks import get_task
from fedward.tasks.cache import digest

KEPT_DAYS = 90


def _path(work: Workload, run: str) -> Path:
    return work.state / "scores" / f"{digest([work.job.task, run])}.safetensors"


def keep(work: Workload, run: str, scores: PatientScores) -> None:
    scores.save(path := _path(work, run))
    for old in path.parent.glob("*.safetensors"):
        with suppress(FileNotFoundError):  # another job is clearing up too
            if time.time() - old.stat().st_mtime > KEPT_DAYS * 86_400:
                old.unlink()


def spread(request: Request, work: Workload) -> Spread:
    """Asked without pooled scores, it repeats the sums that those runs released."""
    paths = {role: _path(work, test.run) for role, test in request.tests.items()}
    kept = {role: PatientScores.load(get_task(work.job.task), path) for role, path in paths.items() if path.exists()}
    if not all(test.pooled for test in request.tests.values()):
        return Spread(totals={role: scores.total for role, scores in kept.items()})
    paired = len(kept) == 2 and set(kept["model"].patients) == set(kept["baseline"].patients)
    least = max(work.placement.least_patients, 0 if work.placement.simulated else LEAST_PATIENTS)
    moments: dict[str, Moments] = {}
    for scope in ("site", "pooled"):
        influences: dict[str, Influence] = {
            role: scores.influence(request.tests[role].pooled if scope == "pooled" else None)
            for role, scores in kept.items()
        }
        if paired:
            influences["difference"] = difference(influences["model"], influences["baseline"])
        for role, influence in influences.items():
            for metric, values in influence.items():
                if (own := moments_of(values.values())) and not 0 < own.patients < least:
                    moments[f"{scope}/{role}/{metric}"] = own
    return Spread(moments=moments)

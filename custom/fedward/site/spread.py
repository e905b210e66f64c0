"""Telling the server how much a test's figures vary from patient to patient, in sums alone."""

import json
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from fedward.core.files import write_text
from fedward.core.intervals import LEAST_PATIENTS, Moments, moments_of
from fedward.core.messages import Request, Spread, Test
from fedward.core.tensor_files import read_note
from fedward.site.patient_scores import Influence, PatientScores, difference
from fedward.site.workload import Workload
from fedward.tasks import get_task
from fedward.tasks.cache import digest

KEPT_DAYS = 90


def _folder(work: Workload) -> Path:
    return work.state / "scores" / work.job.task


def _path(work: Workload, run: str, suffix: str = "safetensors") -> Path:
    return _folder(work) / f"{digest(run)}.{suffix}"


def keep(work: Workload, run: str, scores: PatientScores) -> None:
    scores.save(_path(work, run))


def forget_old_and_departed(work: Workload) -> None:
    """A patient who withdrew takes with them every test that they were in."""
    present = {record.keys[0] for record in work.records("all")}
    for path in _folder(work).glob("*.safetensors"):
        with suppress(FileNotFoundError):  # another job is clearing up too
            is_old = time.time() - path.stat().st_mtime > KEPT_DAYS * 86_400
            if is_old or not present.issuperset(json.loads(read_note(path))["patients"]):
                path.unlink()


def spread(request: Request, work: Workload) -> Spread:
    """Asked without pooled scores, it repeats the sums that those runs released, if today's policy still allows."""
    paths = {role: _path(work, test.run) for role, test in request.tests.items()}
    kept = {role: PatientScores.load(get_task(work.job.task), path) for role, path in paths.items() if path.exists()}
    kept = {role: own for role, own in kept.items() if own.fewest_in_a_stratum >= work.placement.least_patients}
    if not all(test.pooled for test in request.tests.values()):
        return Spread(totals={role: scores.total for role, scores in kept.items()})
    paired = len(kept) == 2 and set(kept["model"].patients) == set(kept["baseline"].patients)
    least = max(work.placement.least_patients, 0 if work.placement.simulated else LEAST_PATIENTS)
    scopes: dict[str, dict[str, Influence]] = {"site": {}, "pooled": {}}
    for role, scores in kept.items():
        scopes["site"][role] = scores.influence()
        if _is_its_pool(work, role, request.tests[role], scores):
            scopes["pooled"][role] = scores.influence(request.tests[role].pooled)
    moments: dict[str, Moments] = {}
    for scope, influences in scopes.items():
        if paired and len(influences) == 2:
            influences["difference"] = difference(influences["model"], influences["baseline"])
        for name, influence in influences.items():
            for metric, values in influence.items():
                if (own := moments_of(values.values())) and not 0 < own.patients < least:
                    moments[f"{scope}/{name}/{metric}"] = own
    return Spread(moments=moments)


def _is_its_pool(work: Workload, role: str, test: Test, scores: PatientScores) -> bool:
    """Whether this is the run's one pool in that role, however often it is tested. Others could tell patients apart."""
    for name, own in scores.total.items():
        if (
            name not in test.pooled
            or own.shape != test.pooled[name].shape
            or (test.pooled[name] < own * 0.999999).any()
        ):
            return False
    pin, given = _path(work, test.run, f"{role}.pool"), digest(test.model_dump())
    with FileLock(_folder(work) / "pools.lock"):
        if not pin.exists():
            write_text(pin, given)
    return pin.read_text() == given

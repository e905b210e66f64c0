"""Arms side by side on the same test patients, from the scores that the cells left."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Protocol

import numpy as np

from fedward.core.intervals import estimate, moments_of
from fedward.report.figures import POOLED
from fedward.report.findings import Figures, Row, SiteSize
from fedward.server.history import Roc
from fedward.server.selection import roc_of
from fedward.site.patient_scores import Influence, PatientScores, combined, difference
from fedward.site.units import count_patients
from fedward.study.cell_run import scores_path
from fedward.study.cells import Cell, base_job
from fedward.study.cohort import HELD_OUT, Cohort, Layout
from fedward.study.outcomes import Shelf
from fedward.study.search import Trial
from fedward.tasks import get_task


@dataclass(frozen=True)
class Arms:
    """Each one's winning trial in every fold that has one."""

    layout: Layout
    federated: list[Trial]
    central: list[Trial]
    local: dict[str, list[Trial]]


class Judge(Protocol):
    """What differs between a study on this machine and one on a live federation."""

    def rows(self, arms: Arms) -> list[Row]: ...

    def against(self, trials: list[Trial], others: list[Trial]) -> tuple[Figures, Figures, list[float]]:
        """The figures, their differences from the others', and each seed's headline."""

    def rocs(self, arms: Arms) -> dict[str, Roc]: ...

    def sizes(self, arms: Arms) -> dict[str, SiteSize]: ...


@dataclass(frozen=True)
class Measured:
    """The mean over several models of each one's figures."""

    values: dict[str, float]
    influence: Influence
    patients: frozenset[str] = frozenset()

    def figures(self, least: float = 0) -> Figures:
        return {
            name: estimate(self.values[name], [moments_of(own.values())], least).model_copy(
                update={"patients": len(own)}
            )
            for name, own in self.influence.items()
        }

    def minus(self, other: "Measured") -> Figures:
        influence = difference(self.influence, other.influence)
        return Measured({name: self.values[name] - other.values[name] for name in influence}, influence).figures(-1)


def measure(models: Sequence[PatientScores]) -> Measured | None:
    if not (models and all(own.patients for own in models)):
        return None
    influence, metrics = combined([(1 / len(models), own.influence()) for own in models]), [m.metrics for m in models]
    return Measured(
        {name: fmean(own[name] or 0 for own in metrics) for name in influence}, influence, frozenset(models[0].patients)
    )


def row_of(site: str, arms: Mapping[str, Measured | None]) -> Row:
    """A site without training data has no local model. An arm that so lacks test patients is left out."""
    everyone = {patient for own in arms.values() if own for patient in own.patients}
    known = {name: own for name, own in arms.items() if own and own.patients == everyone}
    ours = known.get("federated")
    gains = {name: ours.minus(own) for name, own in known.items() if own is not ours} if ours else {}
    return Row(site=site, arms={name: own.figures() for name, own in known.items()}, differences=gains)


class LocalJudge:
    def __init__(self, cohort: Cohort, shelf: Shelf) -> None:
        self.cohort, self.spec, self.task, self.job = (
            cohort,
            cohort.spec,
            get_task(cohort.spec.task),
            base_job(cohort.spec),
        )
        self._load = cache(
            lambda name, external: PatientScores.load(self.task, scores_path(shelf.root / name, external))
        )
        self._tests: list[str | None] = [*self.spec.external]
        if self.spec.test_fraction or self.spec.folds > 1:
            self._tests.insert(0, None)

    def rows(self, arms: Arms) -> list[Row]:
        rows = []
        for test in self._tests:
            models = self._models(arms, test)
            name = POOLED if test is None else f"External: {test}"
            rows.append(row_of(name, {arm: measure(own) for arm, own in models.items()}))
            rows += self._site_rows(arms, models) if test is None else []
        return rows

    def _site_rows(self, arms: Arms, models: Mapping[str, list[PatientScores]]) -> list[Row]:
        if arms.layout.leaks:  # every patient is at every site
            return []
        shared = {arm: models[arm] for arm in ("central", "federated")}
        if arms.layout.partition == "one_patient":
            if self.spec.folds > 1:  # each of these sites meets other test patients
                return []
            whole = {arm: measure(own) for arm, own in shared.items()}
            return [row_of(site, whole | {"local": measure(self._seeds(own))}) for site, own in arms.local.items()]
        rows = []
        for site, patients in self._test_patients(arms.layout).items():
            own = {arm: [model.only(patients) for model in each] for arm, each in shared.items()}
            own["local"] = self._seeds(self._in_every_fold(arms.local.get(site, [])))
            rows.append(row_of(site, {arm: measure(each) for arm, each in own.items()}))
        return rows

    def _test_patients(self, layout: Layout) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for fold in range(self.spec.folds):
            for site, parts in self.cohort.parts(self.job, layout, fold).items():
                found.setdefault(site, set()).update(record.keys[0] for record in parts["test"])
        return found

    def _models(self, arms: Arms, test: str | None) -> dict[str, list[PatientScores]]:
        models = {arm: self._seeds(self._in_every_fold(getattr(arms, arm)), test) for arm in ("central", "federated")}
        trials = [trial for own in arms.local.values() for trial in own]
        if test is not None:
            return models | {"local": self._seeds(trials, test)}
        if arms.layout.partition == "one_patient":
            return models | {"local": self._one_patient_models(trials)}
        whole = all(map(self._in_every_fold, arms.local.values()))
        return models | {"local": self._seeds(trials) if whole else []}

    def _one_patient_models(self, trials: Sequence[Trial]) -> list[PatientScores]:
        """Every site's model meets all of its fold's test patients. One site from each fold makes a whole test."""
        by_fold = [[trial for trial in trials if trial[0].fold == fold] for fold in range(self.spec.folds)]
        turns = range(max(map(len, by_fold))) if all(by_fold) else ()
        return [model for turn in turns for model in self._seeds([own[turn % len(own)] for own in by_fold])]

    def _in_every_fold(self, trials: list[Trial]) -> list[Trial]:
        """An arm that lacks a fold would be compared on other patients."""
        return trials if len(trials) == self.spec.folds else []

    def _seeds(self, trials: Collection[Trial], test: str | None = None) -> list[PatientScores]:
        """The folds' test patients are pooled, for each seed. On an external set every model counts by itself."""
        if test is not None:
            return [self._load(cell.name, test) for trial in trials for cell in trial]
        return [self._pooled(cells) for cells in zip(*trials, strict=True)]

    def _pooled(self, cells: Sequence[Cell]) -> PatientScores:
        return PatientScores.joined([self._load(cell.name, None) for cell in cells])

    def against(self, trials: list[Trial], others: list[Trial]) -> tuple[Figures, Figures, list[float]]:
        models = self._seeds(self._in_every_fold(trials), self._tests[0])
        ours, theirs = measure(models), measure(self._seeds(self._in_every_fold(others), self._tests[0]))
        each = [value for own in models if (value := own.metrics[self.task.headline]) is not None]
        return ours.figures() if ours else {}, ours.minus(theirs) if ours and theirs else {}, each

    def rocs(self, arms: Arms) -> dict[str, Roc]:
        models = {arm: own for arm, own in self._models(arms, self._tests[0]).items() if own}
        return {arm: roc for arm, own in models.items() if (roc := roc_of(self.task, PatientScores.joined(own).total))}

    def sizes(self, arms: Arms) -> dict[str, SiteSize]:
        sizes = {}
        for site, parts in self.cohort.parts(self.job, arms.layout, 0).items():
            if site != HELD_OUT and (records := parts["train"]):
                counts = np.bincount(
                    np.concatenate([own.classes for own in records]), minlength=len(self.task.class_names)
                )
                classes = self.task.named_classes(counts) or {"samples": int(counts.sum())}
                sizes[site] = SiteSize(patients=count_patients(records), classes=classes)
        return sizes

"""The scores that a site sends: exact sums, or noised ones, and nothing that covers too few patients."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import nn

from fedward.core.messages import Request, Statistics, pool
from fedward.privacy.plan import Plan
from fedward.site import spread
from fedward.site.admission import Declined
from fedward.site.patient_scores import PatientScores
from fedward.site.private_scoring import score_units_apart
from fedward.site.private_statistics import private_scores
from fedward.site.scoring import score_each
from fedward.site.small_groups import Coverage, fewest_patients_in_a_class, strata_of
from fedward.site.workload import Workload
from fedward.tasks import get_task
from fedward.tasks.base import CENTRE
from fedward.tasks.data import Record


class _Tally:
    """Sums the records' scores as they pass, and counts the patients in each stratum."""

    def __init__(self, work: Workload, records: Sequence[Record]) -> None:
        self.total = get_task(work.job.task).blank_scores()
        self._records = records
        self._least = work.placement.least_patients
        self._coverage = Coverage()
        # Each side is counted apart, since the scores of all less those of two sides are the third's.
        self._sides = {id(record): side for side, part in work.parts.items() for record in part} if self._least else {}

    def passing(self, each: Iterable[Statistics]) -> Iterator[Statistics]:
        for index, scores in enumerate(each):
            self.total = pool([self.total, scores])
            if self._least and index < len(self._records):
                record = self._records[index]
                side = self._sides[id(record)]
                self._coverage.add(record.keys[0], [(side, stratum) for stratum in strata_of(scores)])
            yield scores

    @property
    def covers_enough(self) -> bool:
        return self._coverage.fewest_patients >= self._least


def released_scores(
    name: str, request: Request, work: Workload, model: nn.Module, check: Callable[[], None]
) -> Statistics:
    """Score the model on the side that the request names."""
    records = work.records(request.score or "validation")
    label = f"{name}: scoring {request.score} data"
    if work.plan:
        return _noised(request, records, score_units_apart(records, work.job, model, label, check), work, work.plan)
    each = score_each(records, work.job, model, request.threshold, label, check)
    return _tested(request, records, each, work) if request.is_final else _validated(records, each, work, model)


def _noised(
    request: Request, records: Sequence[Record], each: Iterator[Statistics], work: Workload, plan: Plan
) -> Statistics:
    task = get_task(work.job.task)
    noise = plan.noise_for("test" if request.is_final else "validation")
    if noise is None:
        return task.blank_scores()
    tally = _Tally(work, records)
    scores = private_scores(records, tally.passing(each), work.job, plan.unit, noise)
    return scores if tally.covers_enough else task.without_strata(scores)


def _tested(request: Request, records: Sequence[Record], each: Iterator[Statistics], work: Workload) -> Statistics:
    """Also keeps each patient's scores at the site, for the intervals."""
    task, tally = get_task(work.job.task), _Tally(work, records)
    threshold = CENTRE if request.threshold is None else request.threshold
    scored = tally.passing(each)
    by_patient = PatientScores.of(task, records, scored, threshold)
    _exhaust(scored)  # sums across records come last
    _require_finite(tally.total)
    spread.keep(work, request.run, by_patient if tally.covers_enough else by_patient.without_strata())
    return tally.total if tally.covers_enough else task.without_strata(tally.total)


def _validated(records: Sequence[Record], each: Iterator[Statistics], work: Workload, model: nn.Module) -> Statistics:
    task, least = get_task(work.job.task), work.placement.least_patients
    if records and work.validator is None:
        work.validator = task.validator(records, work.job, model)
    if work.validator:
        with torch.no_grad():
            total = task.blank_scores() | work.validator(model.eval())
        covers_enough = not least or fewest_patients_in_a_class(records) >= least
    else:
        tally = _Tally(work, records)
        _exhaust(tally.passing(each))
        total, covers_enough = tally.total, tally.covers_enough
    _require_finite(total)
    return total if covers_enough else task.without_strata(total)


def _exhaust(scores: Iterator[Statistics]) -> None:
    for _ in scores:
        pass


def _require_finite(scores: Statistics) -> None:
    if not all(np.isfinite(values).all() for values in scores.values()):
        raise Declined("diverged")

"""Running one cell in this process, and scoring its model on the study's test patients."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedward.core.errors import RunFailed, UserError
from fedward.core.messages import Weights
from fedward.core.model_file import read_model
from fedward.core.progress import log
from fedward.report.run_folder import RunFolder, collect_site_models
from fedward.server.history import History, Round
from fedward.server.loop import RoundLoop
from fedward.site.local_layers import own_model
from fedward.site.patient_scores import PatientScores
from fedward.site.scoring import score_each
from fedward.site.work import shared_model
from fedward.study.cells import Cell
from fedward.study.cohort import HELD_OUT, Cohort, Parts
from fedward.study.engine import LocalFederation, prepared_federation
from fedward.study.labels import cell_label
from fedward.study.outcomes import Outcome, curve_of, verdict_on
from fedward.study.pruning import Pruned, Pruner
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import CENTRE
from fedward.tasks.cache import digest
from fedward.tasks.data import Record
from fedward.tasks.weights import set_weights


@dataclass(frozen=True)
class Bench:
    """What every cell of a study runs with."""

    cohort: Cohort
    metric: str
    weights: Path | None


class _Watcher:
    def __init__(self, pruner: Pruner | None, folder: RunFolder | None) -> None:
        self.pruner, self.folder = pruner, folder
        self.best: Weights = {}

    def round_scored(self, history: History, record: Round) -> None:
        if self.pruner and record.round in self.pruner.steps:
            self.pruner.check(curve_of(history), record.round)
        if self.folder:
            self.folder.round_scored(history, record)

    def finished(self, history: History, best: Weights | None) -> None:
        self.best = best or {}
        if self.folder:
            self.folder.finished(history, best)


def scores_path(folder: Path, external: str | None = None) -> Path:
    return folder / ("test.safetensors" if external is None else f"external-{digest(external)[:8]}.safetensors")


def sites_of(cell: Cell, cohort: Cohort) -> dict[str, Parts]:
    """The cell's federation. No site in it is given a test patient."""
    _, layout, *_, alone = cell.contender
    sites = cohort.parts(cell.job, layout, cell.fold)
    if alone is None:
        return {name: {"train": own["train"], "validation": own["validation"]} for name, own in sites.items()}
    return {alone: {"train": sites[alone]["train"], "validation": sites.get(HELD_OUT, sites[alone])["validation"]}}


def run_cell(
    bench: Bench, cell: Cell, folder: Path, rivals: Sequence[Outcome] | None, threads: int, device: str
) -> Outcome:
    """With `rivals`, the other cells of its search, it may be pruned."""
    cohort, started = bench.cohort, time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    pruner = None if rivals is None else Pruner(cell.job.rounds, bench.metric, rivals)
    watcher = _Watcher(pruner, RunFolder(folder / "run") if cohort.spec.keep_models else None)
    sites, name = sites_of(cell, cohort), next(iter(cohort.sources))
    with (
        _quietly(),
        prepared_federation(sites, cohort.sources[name], cohort.columns[name], threads, device) as federation,
    ):
        loop = RoundLoop(cell.job, federation, watcher, bench.weights)
        try:
            loop.run()
            for site, cause in (dropped for own in loop.history.rounds for dropped in own.dropped.items()):
                raise RunFailed(f"{site} was dropped: {cause}.")
        except Pruned:
            return Outcome.of(loop.history, "pruned")
        except (RunFailed, UserError) as error:
            if status := verdict_on(error):
                return Outcome.of(loop.history, status, str(error))
            details = (path.read_text() for state in federation.states().values() for path in state.glob("errors.log"))
            raise RunFailed(
                f"{cell_label(cell)}: {error} Run the study again to resume.\n{next(details, '')}"
            ) from error
        _test(cell, cohort, loop.history, watcher.best, federation, folder, device)
        if watcher.folder:
            collect_site_models(federation.states(), loop.history, watcher.folder.folder)
    return Outcome.of(loop.history, "completed").model_copy(update={"seconds": time.monotonic() - started})


def _test(
    cell: Cell, cohort: Cohort, history: History, best: Weights, federation: LocalFederation, folder: Path, device: str
) -> None:
    """Exact even for a private cell: whoever runs a study holds all its data."""
    job, (_, layout, *_, alone) = parse_job(history.job), cell.contender
    threshold = CENTRE if history.threshold is None else history.threshold

    def scores(weights: Weights, records: Sequence[Record]) -> PatientScores:
        set_weights(model := shared_model(job.task, job.model_dump_json(), device), weights)
        return PatientScores.of(get_task(job.task), records, score_each(records, job, model, threshold, ""), threshold)

    parts = cohort.parts(cell.job, layout, cell.fold)
    tested = {site: own["test"] for site, own in parts.items() if alone is None or site in (alone, HELD_OUT)}
    if job.local_norm:
        files = {site: own_model(state, history.run) for site, state in federation.states().items()}
        each = [scores(read_model(files[site])[0], records) for site, records in tested.items()]
    else:
        each = [scores(best, [record for records in tested.values() for record in records])]
    PatientScores.joined(each).save(scores_path(folder))
    for name in cohort.spec.external:
        scores(best, cohort.records(cell.job)[name]).save(scores_path(folder, name))


@contextmanager
def _quietly() -> Iterator[None]:
    """A study reports each cell in one line."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)

"""A study from its file to its findings."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, cast

from filelock import FileLock, Timeout

from fedward.core.errors import RunFailed, UserError, suggestion
from fedward.core.files import require_unused, visible_files, write_text
from fedward.core.job import Job
from fedward.core.model_file import is_model, library_versions
from fedward.core.progress import log
from fedward.report.findings import Findings
from fedward.report.study_page import write_study
from fedward.server.history import History
from fedward.server.start import check_model, find_backbone_weights
from fedward.site.hardware import share_of_cores
from fedward.site.settings import read_source
from fedward.study.cell_run import Bench
from fedward.study.cells import Cell, base_job, layouts_of, list_cells
from fedward.study.cohort import Cohort, Layout
from fedward.study.comparing import LocalJudge
from fedward.study.findings import Analysis
from fedward.study.forecast import forecast
from fedward.study.live import LiveJudge, live_runner, live_spec
from fedward.study.outcomes import Shelf
from fedward.study.search import Search
from fedward.study.spec import Spec
from fedward.study.workers import default_workers, local_runner
from fedward.tasks import get_task
from fedward.tasks.cache import digest, file_digest
from fedward.tasks.data import SYNTHETIC_MARKER, Source
from fedward.tasks.synthetic import write_site

MARKER = ".fedward-study"
_SITES_FILE = ".sites.json"
_CUTS = {
    "external",
    "data_fraction",
    "validation_fraction",
    "test_fraction",
    "folds",
    "split_seed",
    "skew",
    "keep_models",
}


class Live(NamedTuple):
    sites: Sequence[str]
    absent: Mapping[str, str]
    submit: Callable[[Job, Path | None, Path], History]


@dataclass(frozen=True)
class Forecast:
    cells: int
    to_run: int
    workers: int
    seconds: float | None
    """None on a live federation, whose machines are not ours to time."""


class Study:
    def __init__(
        self, spec: Spec, folder: Path, out: Path, weights: Path | None, workers: int | None, live: Live | None
    ) -> None:
        """Reads all data and checks every cell's job. Nothing is trained yet."""
        live = live and _as_it_began(live, out)
        self.spec, self.out, self.weights, self.live = live_spec(spec) if live else spec, out, weights, live
        spec, task = self.spec, get_task(spec.task)
        metric, known = spec.search_by or task.headline, task.metrics(task.blank_scores(), 0.5)
        if metric not in known:
            raise UserError(f"search_by: the {spec.task} task has no metric '{metric}'. {suggestion(metric, known)}")
        if weights and is_model(weights):
            raise UserError("A study trains from the start, so --weights takes a backbone's weights and no model.")
        self.cohort = None if live else Cohort(spec, _sources(spec, folder, out), base_job(spec))
        data = live.sites if live else self.cohort and self.cohort.fingerprint
        cuts = digest([data, spec.model_dump(mode="json", include=_CUTS), weights and file_digest(weights)])
        self.search = Search(list_cells(spec, cuts, self._trainers), Shelf(out), metric, spec.search == "prune")
        self.workers = 1 if live else max(1, min(workers or default_workers(), len(self.search.to_do())))

    def _trainers(self, layout: Layout, fold: int) -> Sequence[str]:
        if self.cohort is None:
            return self.live.sites if self.live else ()
        return [site for site, own in self.cohort.parts(base_job(self.spec), layout, fold).items() if own["train"]]

    def forecast(self) -> Forecast:
        cells, threads = self.search.to_do(), max(1, share_of_cores() // self.workers)
        seconds = forecast(cells, self.cohort, self.workers, threads) if self.cohort else None
        return Forecast(len({cell.name for cell in self.search.cells}), len(cells), self.workers, seconds)

    def run(self, write_job: Callable[[Job, Path], None]) -> Findings:
        spec, search, cohort = self.spec, self.search, self.cohort
        self._prepare(to_do := search.to_do())
        log.info("%d of %d cells to run, on %d workers", len(to_do), len({c.name for c in search.cells}), self.workers)
        if cohort:
            with local_runner(Bench(cohort, search.metric, self.weights), self.workers) as runner:
                search.run(runner, self.workers)
        elif self.live:
            write_text(self.out / _SITES_FILE, json.dumps(list(self.live.sites)))
            search.run(live_runner(spec, search, self.live.sites, self._submit), 1)
        analysis = Analysis(spec, search, LocalJudge(cohort, search.shelf) if cohort else LiveJudge(spec, search))
        winners = {}
        for number, (job, label) in enumerate(analysis.winning_jobs(), start=1):
            winners[name := "winner" if number == 1 else f"winner-{number}"] = label
            _put_winner(partial(write_job, job), self.out / name)
        records = [record for own in cohort.records(base_job(spec)).values() for record in own] if cohort else []
        outcomes = [outcome for outcome in map(search.shelf.outcome, search.cells) if outcome]
        findings = Findings(
            title=spec.title or f"A study of {spec.task}",
            task=spec.task,
            search_by=search.metric,
            synthetic_data=any(outcome.synthetic_data for outcome in outcomes),
            has_patient_ids=all(record.patient is not None for record in records) if cohort else None,
            live=cohort is None,
            absent=dict(self.live.absent) if self.live else {},
            settings=analysis.settings(),
            cells=analysis.cells(),
            winners=winners,
            study=spec.model_dump(mode="json", exclude={"quick"}) | {"data": list(cohort.sources if cohort else ())},
            versions=library_versions(),
        )
        write_study(findings, self.out)
        if not any(outcome.status == "completed" for outcome in outcomes):
            raise RunFailed(f"No cell completed. The first one's cause: {outcomes[0].error}")
        return findings

    def weights_for(self, job: Job) -> Path | None:
        return self.weights if job.pretrained and get_task(job.task).backbone(job) else None

    def _submit(self, job: Job, folder: Path) -> History:
        """The run's name has the study's id in it, or a later study would be handed this one's results."""
        named = job.resolved().changed({"run": f"{job.run}{(self.out / MARKER).read_text()}"})
        return cast(Live, self.live).submit(named, self.weights_for(job), folder)

    def _prepare(self, cells: Sequence[Cell]) -> None:
        """Here, so that workers share the work, and a mistake shows before any training."""
        for job in {
            cell.job.model_dump_json(include={*cell.job.INHERITED, "local_norm"} - {"seed"}): cell.job for cell in cells
        }.values():
            check_model(job, self.weights_for(job))
            find_backbone_weights(job, self.weights)
        if cohort := self.cohort:
            for layout in layouts_of(self.spec):
                cohort.site_of(layout)
            for cell in cells:
                cohort.records(cell.job)


def _as_it_began(live: Live, out: Path) -> Live:
    """A resumed study keeps its sites. With others every cell would be a new one, and would spend again."""
    if (out / _SITES_FILE).exists():
        sites = json.loads((out / _SITES_FILE).read_bytes())
        others = sorted({*live.sites, *live.absent} - set(sites))
        return live._replace(sites=sites, absent=dict.fromkeys(others, "it was not connected when the study began"))
    if len(live.sites) == 1 and live.absent:
        raise UserError(
            f"Only {live.sites[0]} is connected, and not {', '.join(live.absent)}. A study needs two sites."
        )
    return live


@contextmanager
def claiming(out: Path) -> Iterator[None]:
    """A new folder, or that of an earlier start of the study. It holds patients' scores, so only its owner may read."""
    if not (out / MARKER).exists():
        require_unused(out)
    is_new = not out.exists()
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (out / MARKER).exists():
        (out / MARKER).write_text(f"-{uuid.uuid4().hex[:8]}")
    try:
        with FileLock(out / ".lock", timeout=0):
            yield
    except Timeout as error:
        raise UserError(f"Another study is running in {out}.") from error
    except UserError:
        if is_new and not (out / "cells").exists():
            shutil.rmtree(out)
        raise


def _put_winner(write: Callable[[Path], None], folder: Path) -> None:
    """An earlier one that differs is kept, since its user may have edited it."""

    def contents(root: Path) -> dict[Path, str]:
        return {file.relative_to(root): file_digest(file) for file in visible_files(root)}

    with TemporaryDirectory(prefix=".part-", dir=folder.parent) as temporary:
        write(draft := Path(temporary, "job"))
        if folder.exists() and contents(folder) != contents(draft):
            names = (folder.with_name(f"{folder.name}.earlier-{number}") for number in count(1))
            folder.rename(next(name for name in names if not name.exists()))
        if not folder.exists():
            draft.rename(folder)


def _sources(spec: Spec, folder: Path, out: Path) -> dict[str, Source]:
    if not (spec.data or spec.synthetic):
        raise UserError("The study has no data. Name each data set with --data NAME=DATA, or try it with --quick.")
    if spec.data or not spec.synthetic:
        return {name: read_source(spec.task, data, folder) for name, data in spec.data.items()}
    root, sources = out / "data" / digest([spec.task, spec.synthetic.model_dump()])[:8], {}
    for index, name in enumerate(spec.synthetic.names):
        if not ((own := root / f"set-{index + 1}") / SYNTHETIC_MARKER).exists():
            shutil.rmtree(own, ignore_errors=True)
            write_site(spec.task, own, index, 0, spec.synthetic.patients, spec.synthetic.signature)
        sources[name] = read_source(spec.task, own)
    return sources

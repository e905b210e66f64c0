"""A study's cells on a live federation. Its sites split their own data, and send only sums."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from fedward.core.errors import RunFailed, UserError
from fedward.core.intervals import Estimate
from fedward.core.job import Job
from fedward.core.progress import log
from fedward.report.figures import POOLED
from fedward.report.findings import Figures, Row, SiteSize
from fedward.report.run_folder import read_history
from fedward.server.history import Estimates, History, Roc
from fedward.study.cells import Cell, Contender, list_cells
from fedward.study.comparing import Arms
from fedward.study.outcomes import Outcome, verdict_on
from fedward.study.search import Runner, Search, Trial
from fedward.study.spec import Spec
from fedward.tasks import get_task

Submit = Callable[[Job, Path], History]


def live_spec(spec: Spec) -> Spec:
    """Without all that needs the data in one place."""
    arms = tuple(arm for arm in spec.arms if arm != "central")
    if "local" in arms and is_all_private(spec):
        log.warning("Every federated cell is private, so there is no local arm: it would send weights without noise.")
        arms = tuple(arm for arm in arms if arm != "local")
    if not arms:
        raise UserError("Nothing of this study can run with --kit. Add the federated arm.")
    log.info("With --kit the sites are the live ones, and each splits its own data. There is no central arm, no other "
             "partition, fold or external set, and no pruning.")  # fmt: skip
    fixed = {"partition": ("source",), "sites": (), "folds": 1, "external": (), "search": "grid", "data": {}}
    return spec.model_copy(
        update={"arms": arms, "synthetic": None, "test_fraction": spec.test_fraction or 0.2, **fixed}
    )


def is_all_private(spec: Spec) -> bool:
    federated = spec.model_copy(update={"arms": ("federated",)})
    return all(cell.job.privacy for cell in list_cells(federated, "", lambda layout, fold: ()))


def live_runner(spec: Spec, search: Search, sites: Sequence[str], submit: Submit) -> Runner:
    """The local cells come first, so that each federated one can be compared with every site's best."""

    def run(cell: Cell, folder: Path, rivals: object) -> Outcome:
        _, layout, variant, *_, alone = cell.contender
        trials = {site: search.winner([Contender("local", layout, variant, site=site)], 0) for site in sites}
        outcomes = {
            site: search.shelf.outcome(own[spec.seeds.index(cell.job.seed)]) for site, own in trials.items() if own
        }
        baseline = {} if alone or cell.job.privacy else {site: own.run for site, own in outcomes.items() if own}
        changes = {"sites": [alone] if alone else sites, "run": f"cell-{cell.name}", "baseline": baseline}
        shutil.rmtree(folder, ignore_errors=True)
        try:
            history = submit(
                cell.job.changed(changes | spec.model_dump(include={"validation_fraction", "test_fraction"})), folder
            )
        except (RunFailed, UserError) as error:
            failed = read_history(folder)
            if failed is None or failed.status != "failed" or failed.resumable or not (status := verdict_on(error)):
                raise
            return Outcome.of(failed, status, failed.error)
        return Outcome.of(history, "completed")

    return run


class LiveJudge:
    def __init__(self, spec: Spec, search: Search) -> None:
        self.shelf, self.task = search.shelf, get_task(spec.task)

    def _histories(self, trials: Sequence[Trial]) -> list[History]:
        return [own for trial in trials for cell in trial if (own := read_history(self.shelf.folder(cell)))]

    def rows(self, arms: Arms) -> list[Row]:
        runs, rows = self._histories(arms.federated), []
        for site in [None, *dict.fromkeys([*arms.local, *(runs[0].samples if runs else ())])]:
            local = (
                [own.baseline for own in runs]
                if site is None
                else list(map(self._own, self._histories(arms.local.get(site, []))))
            )
            found = {"local": _mean(local, site), "federated": _mean(list(map(self._own, runs)), site)}
            gain = _mean([own.difference for own in runs], site)
            known = {arm: own for arm, own in found.items() if own}
            rows.append(Row(site=site or POOLED, arms=known, differences={"local": gain} if gain else {}))
        return rows

    def _own(self, history: History) -> Estimates | None:
        return history.estimates(self.task.interval_metrics)

    def against(self, trials: list[Trial], others: list[Trial]) -> tuple[Figures, Figures, list[float]]:
        each, name = list(map(self._own, self._histories(trials))), self.task.headline
        return _mean(each, None), {}, [own.pooled[name].value for own in each if own and name in own.pooled]

    def rocs(self, arms: Arms) -> dict[str, Roc]:
        roc = next((own.roc for own in self._histories(arms.federated)), None)
        return {"federated": roc} if roc else {}

    def sizes(self, arms: Arms) -> dict[str, SiteSize]:
        runs = self._histories([*arms.federated, *(trial for own in arms.local.values() for trial in own)])
        return {site: SiteSize(classes=own.classes.get(site, {})) for own in runs[::-1] for site in own.samples}


def _mean(seeds: Sequence[Estimates | None], site: str | None) -> Figures:
    """The mean of the seeds' intervals is no narrower than the interval of their mean."""
    each = [{} if own is None else own.pooled if site is None else own.sites.get(site, {}) for own in seeds]

    def mean(name: str, part: str) -> float | None:
        values = [getattr(own[name], part) for own in each]
        return None if None in values else fmean(values)

    return {
        name: first.model_copy(update={part: mean(name, part) for part in ("value", "low", "high")})
        for name, first in (each[0] if each else dict[str, Estimate]()).items()
        if all(name in own for own in each)
    }

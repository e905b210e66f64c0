"""fedward from Python. The commands are these calls, so both give the same results."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import require_unused
from fedward.core.job import Job
from fedward.core.progress import log

if TYPE_CHECKING:
    from fedward.report.findings import Findings
    from fedward.server.history import History
    from fedward.study.study import Forecast, Study
    from fedward.use.model import Model

__all__ = ["RunFailed", "UserError", "finetune", "forecast", "load_model", "simulate", "study"]

Location = str | Path


def simulate(
    job: Location,
    sites: Mapping[str, Location],
    out: Location,
    settings: Mapping[str, Any] | None = None,
    *,
    engine: str = "nvflare",
    weights: Location | None = None,
    start: Location | None = None,
    threads: int | None = None,
) -> "History":
    """Run a job, by its built-in name or its folder, on each site's data, or resume it.

    Returns what `metrics.json` holds.
    """
    from fedward.flare.jobs import find_job
    from fedward.server.resuming import require_unused_or_unfinished
    from fedward.server.start import check_model

    found, given = find_job(job, settings, _path(weights), _path(start))
    require_unused_or_unfinished(Path(out))
    check_model(found, given)
    try:
        return run(found, sites, Path(out), engine, given, threads)
    except KeyboardInterrupt:
        log.info("Interrupted. Run the same command again to resume.")
        raise


def run(
    job: Job,
    sites: Mapping[str, Location],
    out: Path,
    engine: str,
    weights: Path | None = None,
    threads: int | None = None,
) -> "History":
    """`simulate` for a job and a folder that are already checked."""
    from fedward.flare.simulator import check_site_names, run_in_simulator
    from fedward.server.start import find_backbone_weights
    from fedward.site.datasets import simulated_sites
    from fedward.study.engine import run_in_process

    if engine not in (engines := {"nvflare": run_in_simulator, "local": run_in_process}):
        raise UserError(f"The engine is nvflare or local, not '{engine}'.")
    if engine == "nvflare":
        check_site_names(list(sites))
    settings = simulated_sites(job, sites, threads)
    find_backbone_weights(job, weights)  # a download that fails should do so now
    return engines[engine](job, settings, out, weights)


def study(
    file: Location | Mapping[str, Any],
    data: Mapping[str, Location],
    out: Location,
    *,
    quick: bool = False,
    kit: Location | None = None,
    weights: Location | None = None,
    workers: int | None = None,
) -> "Findings":
    """Run a study, from its file or a mapping of its keys, or resume it. Returns what `study.json` holds."""
    from fedward.flare.jobs import write_job
    from fedward.study.study import claiming

    with claiming(Path(out)):
        planned = _planned(file, data, Path(out), quick, _path(kit), _path(weights), workers)
        return planned.run(lambda job, folder: write_job(job.resolved(), folder, planned.weights_for(job)))


def forecast(
    file: Location | Mapping[str, Any],
    data: Mapping[str, Location],
    out: Location | None = None,
    *,
    quick: bool = False,
    kit: Location | None = None,
    weights: Location | None = None,
    workers: int | None = None,
) -> "Forecast":
    """Count a study's cells, and estimate the time of those not yet in `out`. It writes nothing there."""
    with TemporaryDirectory(prefix="fedward-") as temporary:
        folder = Path(out) if out and Path(out, "cells").is_dir() else Path(temporary)
        return _planned(file, data, folder, quick, _path(kit), _path(weights), workers).forecast()


def _planned(
    file: Location | Mapping[str, Any],
    data: Mapping[str, Location],
    out: Path,
    quick: bool,
    kit: Path | None,
    weights: Path | None,
    workers: int | None,
) -> "Study":
    from fedward.study.spec import read_spec
    from fedward.study.study import Live, Study

    spec, folder = read_spec(file if isinstance(file, Mapping) else Path(file), quick, data)
    if kit is None:
        return Study(spec, folder, out, weights, workers, None)
    if data:
        raise UserError("With --kit each site uses its own data, so leave --data out.")
    from fedward.flare.kit.submitting import connected_sites, submit

    live = Live(*connected_sites(kit), lambda job, given, run: submit(job, given, kit, run))
    return Study(spec, folder, out, weights, workers, live)


def load_model(path: Location) -> "Model":
    """From a model file, or the run folder that holds one."""
    from fedward.site import scoring
    from fedward.use.model import Model

    return Model(*scoring.load_model(Path(path)))


def finetune(
    model: Location,
    data: Location,
    out: Location,
    settings: Mapping[str, Any] | None = None,
    *,
    patient: str | None = None,
) -> "History":
    """Adapt a model to a site's data, or to one patient's. The result's `baseline` is the model before."""
    from fedward.core.model_file import model_path, read_card
    from fedward.server.start import check_model
    from fedward.tasks import parse_job
    from fedward.use import finetuning

    file = model_path(Path(model))
    job = finetuning.gentler(parse_job(read_card(file).job, file)).changed(settings or {}, "--set")
    job.require_used_keys("--set")
    require_unused(Path(out))
    check_model(job, file)
    return finetuning.finetune(job, file, Path(data), Path(out), patient)


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)

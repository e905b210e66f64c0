"""fedward simulate, and fedward demo."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedward.cli.options import BackboneWeights, Changes, JobReference, TaskName
from fedward.cli.output import print_results

if TYPE_CHECKING:
    from fedward.core.job import Job


class Engine(StrEnum):
    nvflare = "nvflare"
    local = "local"


EngineOption = Annotated[Engine, Option(help="NVFlare's simulator, or the same code in one process.")]


def simulate(
    job: JobReference,
    site: Annotated[list[str], Option(metavar="NAME=DATA", help="A site and its data. Repeatable.")],
    out: Annotated[Path, Option(help="A new folder for the model, metrics and report.")],
    changes: Changes = None,
    engine: EngineOption = Engine.nvflare,
    weights: BackboneWeights = None,
    threads: Annotated[int | None, Option(min=1, max=1024, help="CPU threads for each site.")] = None,
) -> None:
    """Run a federation on this machine, with each site's data in its own folder."""
    from fedward.core.files import require_unused
    from fedward.core.settings import parse_overrides, split_pairs
    from fedward.flare.jobs import find_job
    from fedward.server.start import check_model

    found, own_weights = find_job(job, parse_overrides(changes or []))
    data = split_pairs(site, "--site", "NAME=DATA")
    require_unused(out)
    check_model(found, weights)
    _run(found, data, out, engine, weights or own_weights, threads)


def demo(
    task: TaskName = "polyp",
    out: Annotated[Path | None, Option(help="A new folder; by default one under runs/.")] = None,
    engine: EngineOption = Engine.nvflare,
) -> None:
    """Run a small three-site federation on synthetic data. It downloads nothing."""
    from fedward.core.files import require_unused
    from fedward.tasks import parse_job
    from fedward.tasks.synthetic import write_sites

    job = parse_job({"task": task}).quickened()
    out = out or Path("runs", f"demo-{job.task}-{datetime.now():%Y%m%d-%H%M%S}")
    require_unused(out)
    _run(job, write_sites(job.task, out / "data", 3), out, engine)


def _run(
    job: "Job",
    data: Mapping[str, str | Path],
    out: Path,
    engine: Engine,
    weights: Path | None = None,
    threads: int | None = None,
) -> None:
    from fedward.flare.simulator import check_site_names, run_in_simulator
    from fedward.server.start import find_backbone_weights
    from fedward.site.datasets import simulated_sites
    from fedward.study.engine import run_in_process

    if engine is Engine.nvflare:
        check_site_names(list(data))
    settings = simulated_sites(job, data, threads)
    find_backbone_weights(job, weights)  # a download that fails should do so now
    history = (run_in_simulator if engine is Engine.nvflare else run_in_process)(job, settings, out, weights)
    print_results(history, out)

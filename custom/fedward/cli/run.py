"""fedward simulate, and fedward demo."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from fedward.cli.options import BackboneWeights, Changes, JobReference, Start, TaskName
from fedward.cli.output import print_results


class Engine(StrEnum):
    nvflare = "nvflare"
    local = "local"


EngineOption = Annotated[Engine, Option(help="NVFlare's simulator, or the same code in one process.")]


def simulate(
    job: JobReference,
    site: Annotated[list[str], Option(metavar="NAME=DATA", help="A site and its data. Repeatable.")],
    out: Annotated[Path, Option(help="A new folder for the results, or an unfinished run's to resume it.")],
    changes: Changes = None,
    engine: EngineOption = Engine.nvflare,
    weights: BackboneWeights = None,
    start: Start = None,
    threads: Annotated[int | None, Option(min=1, max=1024, help="CPU threads for each site.")] = None,
) -> None:
    """Run a federation on this machine, with each site's data in its own folder."""
    from fedward import api
    from fedward.core.settings import parse_overrides, split_paths

    data, settings = split_paths(site, "--site"), parse_overrides(changes or [])
    print_results(
        api.simulate(job, data, out, settings, engine=engine, weights=weights, start=start, threads=threads), out
    )


def demo(
    task: TaskName = "polyp",
    out: Annotated[Path | None, Option(help="A new folder; by default one under runs/.")] = None,
    engine: EngineOption = Engine.nvflare,
) -> None:
    """Run a small three-site federation on synthetic data. It downloads nothing."""
    from fedward import api
    from fedward.core.files import require_unused
    from fedward.tasks import parse_job
    from fedward.tasks.synthetic import write_sites

    job = parse_job({"task": task}).quickened()
    out = out or Path("runs", f"demo-{job.task}-{datetime.now():%Y%m%d-%H%M%S}")
    require_unused(out)
    print_results(api.run(job, write_sites(job.task, out / "data", 3), out, engine), out)

"""fedward job …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import BackboneWeights, Changes, JobReference, Start, TaskName, WithCode, group

app = group("Make NVFlare job folders.")


@app.command()
def new(
    task: TaskName,
    strategy: Annotated[
        str, Argument(metavar="STRATEGY", help="fedavg, fedprox, fedadam, fedadagrad, fedyogi, or evaluate.")
    ],
    out: Annotated[Path, Option(help="A new folder for the job.")],
    changes: Changes = None,
    weights: BackboneWeights = None,
    start: Start = None,
    private: Annotated[
        bool, Option("--private", help="Start from the task's settings for differential privacy.")
    ] = False,
) -> None:
    """Write a job folder. Its settings are in app/config/job.yaml."""
    from fedward.core.files import require_unused
    from fedward.core.settings import parse_overrides
    from fedward.flare.jobs import JOB_FILE, default_job, find_job, write_job
    from fedward.server.start import check_model

    job, given = find_job(default_job(task, strategy, private), parse_overrides(changes or []), weights, start)
    require_unused(out)
    check_model(job, given)
    write_job(job, out, given)
    print(f"Wrote {job.name} to {out}. Its settings are in {out / 'app' / 'config' / JOB_FILE}.")


@app.command()
def export(
    job: JobReference,
    out: Annotated[Path, Option(help="A new folder for the job.")],
    changes: Changes = None,
    weights: BackboneWeights = None,
    start: Start = None,
    with_code: WithCode = False,
) -> None:
    """Write a job for provisioned sites, which refuse one that has code in it."""
    from fedward.core.files import require_unused
    from fedward.core.settings import parse_overrides
    from fedward.flare.jobs import export_job, find_job
    from fedward.server.start import check_model

    found, given = find_job(job, parse_overrides(changes or []), weights, start)
    require_unused(out)
    check_model(found, given)
    export_job(found, out, given, with_code)
    print(f"Wrote {found.name} to {out}.")

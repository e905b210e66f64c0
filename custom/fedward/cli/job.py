"""fedward job …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import BackboneWeights, Changes, TaskName, group

app = group("Make NVFlare job folders.")


@app.command()
def new(
    task: TaskName,
    strategy: Annotated[str, Argument(metavar="STRATEGY", help="fedavg, fedprox, fedadam, fedadagrad or fedyogi.")],
    out: Annotated[Path, Option(help="A new folder for the job.")],
    changes: Changes = None,
    weights: BackboneWeights = None,
) -> None:
    """Write a job folder. Its settings are in app/config/job.yaml."""
    from fedward.core.files import require_unused
    from fedward.core.settings import parse_overrides
    from fedward.flare.jobs import JOB_FILE, write_job
    from fedward.server.start import check_model
    from fedward.tasks import parse_job

    job = parse_job({"task": task, "strategy": strategy}).changed(parse_overrides(changes or []), "--set")
    require_unused(out)
    check_model(job, weights)
    write_job(job, out, weights)
    print(f"Wrote {job.name} to {out}. Its settings are in {out / 'app' / 'config' / JOB_FILE}.")

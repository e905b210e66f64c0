"""fedward data …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import AsJson, Changes, Data, TaskName, group
from fedward.cli.output import print_facts, print_json

app = group("Check a site's data, or write synthetic sites.")


@app.command()
def synth(
    task: TaskName,
    out: Annotated[Path, Argument(metavar="OUT", help="A new folder.")],
    sites: Annotated[int, Option(min=1, max=1000, help="How many sites to write.")] = 3,
    patients: Annotated[int, Option(min=1, max=999, help="At each site. A polyp site gets 5 images for each.")] = 12,
    seed: Annotated[int, Option(min=0, help="Another seed gives other data.")] = 0,
) -> None:
    """Write synthetic sites, OUT/site-1 and so on, in the real file formats."""
    from fedward.tasks.synthetic import write_sites

    for folder in write_sites(task, out, sites, seed, patients).values():
        print(folder)


@app.command()
def check(task: TaskName, data: Data, changes: Changes = None, as_json: AsJson = False) -> None:
    """Read all of a site's data, and list its samples, patients and classes, and what was skipped and why."""
    from fedward.core.settings import parse_overrides
    from fedward.site.datasets import open_dataset
    from fedward.site.settings import read_source
    from fedward.tasks import parse_job

    job = parse_job({"task": task}).changed(parse_overrides(changes or []), "--set")
    source = read_source(job.task, data)
    dataset = open_dataset(job, source, data.name)
    (print_json if as_json else print_facts)(dataset.describe() | {"synthetic_data": source.synthetic})
    dataset.require_samples(source)

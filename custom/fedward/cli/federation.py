"""Commands for a real federation: provision, site check, submit and poc."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import AsJson, BackboneWeights, Changes, JobReference, Start, WithCode, group
from fedward.cli.output import print_json, print_results
from fedward.core.errors import UserError

site_app = group("For a site's admin.")
poc_app = group("Run a provisioned server and three sites on this machine.")
PocFolder = Annotated[Path, Argument(metavar="[DIR]", help="Holds the kits, synthetic data and logs.")]
_POC_FOLDER = Path("runs", "poc")


def provision(
    project: Annotated[Path, Argument(metavar="PROJECT_YML", help="An NVFlare project file.")],
    out: Annotated[Path, Option(help="The folder of kits. Use the same one each time: it holds the root CA.")],
    renew: Annotated[
        list[str] | None, Option(metavar="NAME", help="Issue a new certificate to NAME, or to `all`.")
    ] = None,
) -> None:
    """Make a hardened kit for the server, each site and each admin."""
    from fedward.flare.kit import provisioning

    for name, change in provisioning.provision(provisioning.read_project(project), out, renew or ()).items():
        print(f"{out / name}: {change}")
    print(
        f"Send each participant their own folder, securely. Keep {out / provisioning.AUTHORITY} secret, and backed up."
    )


def submit(
    job: JobReference,
    kit: Annotated[Path, Option(help="The lead's kit folder.")],
    out: Annotated[Path | None, Option(help="A new folder for the results; by default one under runs/.")] = None,
    changes: Changes = None,
    weights: BackboneWeights = None,
    start: Start = None,
    with_code: WithCode = False,
) -> None:
    """Submit a job, see it through faults, and download its results. Given again, it attaches to the same run."""
    from fedward.core.settings import parse_overrides
    from fedward.flare.jobs import find_job
    from fedward.flare.kit import submitting
    from fedward.server.start import check_model

    found, given = find_job(job, parse_overrides(changes or []), weights, start)
    out = out or Path("runs", f"{found.run_name}-{datetime.now():%Y%m%d-%H%M%S}")
    check_model(found, given)
    print_results(submitting.submit(found, given, kit, out, with_code), out)


@site_app.command()
def check(
    kit: Annotated[Path, Argument(metavar="KIT", help="The site's kit folder.")], as_json: AsJson = False
) -> None:
    """Check versions, certificates, the server, hardening, data, disk, GPU and policy."""
    from fedward.flare.kit.checks import check_kit

    findings = []
    for finding in check_kit(kit):
        findings.append(finding)
        if not as_json:
            passed = "WARN" if finding.warning else "ok  "
            print(f"{passed if finding.ok else 'FAIL'}  {finding.check}: {finding.text}", flush=True)
    if as_json:
        print_json({name: {"ok": ok, "warning": warning, "text": text} for name, ok, text, warning in findings})
    if failed := [finding.check for finding in findings if not finding.ok]:
        raise UserError(f"This site is not ready: {', '.join(failed)}.")


@poc_app.command()
def up(
    folder: PocFolder = _POC_FOLDER,
    port: Annotated[int | None, Option(min=1, max=65535, help="For a new federation; by default a free one.")] = None,
) -> None:
    """Start the federation, making its kits and data first if the folder is new."""
    from shlex import quote

    from fedward.flare.kit import poc

    kit = poc.up(folder, port)
    print(f"The federation is up. Try:\n  fedward submit seizure-fedavg --kit {quote(str(kit))}")
    print(f"  fedward poc down {quote(str(folder))}")


@poc_app.command()
def status(folder: PocFolder = _POC_FOLDER) -> None:
    """Show which of its processes are running."""
    from fedward.flare.kit import poc

    for name, pid in poc.status(folder).items():
        print(f"{name}: {f'running, process {pid}' if pid else 'stopped'}")


@poc_app.command()
def down(folder: PocFolder = _POC_FOLDER) -> None:
    """Stop what `up` started, and nothing else. The folder stays."""
    from fedward.flare.kit import poc

    print(f"Stopped {poc.down(folder)} processes.")

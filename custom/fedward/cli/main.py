"""The `fedward` command."""

import logging
import signal
import sys

from fedward.cli import data, federation, job, model, privacy, run, study
from fedward.cli.options import group
from fedward.core.errors import RunFailed, UserError, is_disk_full
from fedward.core.progress import log

app = group("Train medical models across hospitals, without patient data leaving any of them.")
for command in (
    *(run.demo, run.simulate, study.study, study.report),
    *(model.evaluate, model.predict, model.explain, model.finetune, model.export),
    *(federation.provision, federation.submit),
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(job.app, name="job")
app.add_typer(privacy.app, name="privacy")
app.add_typer(federation.site_app, name="site")
app.add_typer(federation.poc_app, name="poc")


def main() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what we started is stopped too
    try:
        app(prog_name="fedward")
    except (UserError, PermissionError, NotADirectoryError) as error:
        _exit(2, f"Error: {error}")
    except RunFailed as error:
        _exit(1, f"The run failed. {error}")
    except Exception as error:
        if not is_disk_full(error):
            raise
        _exit(1, f"Error: a disk of this machine is full ({error}). Free some of it, and give the command again.")


def _exit(status: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)

"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedward.cli.options import AsJson, Data, Model
from fedward.cli.output import print_facts, print_json


def evaluate(model: Model, data: Data, as_json: AsJson = False) -> None:
    """Score a model on all of a labelled data set."""
    from fedward.site import scoring

    (print_json if as_json else print_facts)(scoring.evaluate(model, data))


def explain(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the page, or a new .html file.")] = Path("explanation.html"),
) -> None:
    """Write a page of Grad-CAM maps for a pain model. It shows faces, so keep it at the site."""
    from fedward.core.files import require_unused
    from fedward.tasks import get_task

    require_unused(out)
    get_task("pain")  # names the extra, if it is missing
    from fedward.report import explanation

    page = out if out.suffix.lower() == ".html" else out / "explanation.html"
    explanation.explain(model, data, page)
    print(f"Wrote {page}. It shows patients' faces, so keep it at this site.")

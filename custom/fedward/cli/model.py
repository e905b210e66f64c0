"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedward.cli.options import AsJson, Changes, Data, Model
from fedward.cli.output import print_facts, print_json, print_table


def evaluate(model: Model, data: Data, as_json: AsJson = False) -> None:
    """Score a model on all of a labelled data set."""
    from fedward.api import load_model

    (print_json if as_json else print_facts)(load_model(model).evaluate(data))


def predict(
    model: Model,
    data: Annotated[Path, Argument(metavar="INPUT", help="A file, a folder, or a table with a column `path`.")],
    out: Annotated[Path, Option(help="A new folder for the pictures and the table.")],
) -> None:
    """Run a model on unlabelled data: masks for polyps, a risk curve for EEG, a pain curve for a video."""
    from fedward.api import load_model

    loaded = load_model(model)
    print(f"Wrote {loaded.predict(data, out)}. The folder shows patients' data, so keep it at this site.")
    if loaded.card.synthetic_data:
        print("The model was trained on synthetic data. Its outputs say nothing about real patients.")


def finetune(
    model: Model,
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled data, or a site's kit to use its data and split.")],
    out: Annotated[Path, Option(help="A new folder for the adapted model and its report.")],
    patient: Annotated[str | None, Option(help="Adapt to this one patient.")] = None,
    changes: Changes = None,
) -> None:
    """Adapt a model to one site or one patient, and compare before and after on held-out data."""
    from fedward import api
    from fedward.core.settings import parse_overrides
    from fedward.report.text import before_and_after, caveats

    history = api.finetune(model, data, out, parse_overrides(changes or []), patient=patient)
    print_table(*before_and_after(history))
    print(*caveats(history), f"Report: {out / 'report.html'}", sep="\n")


def export(model: Model, out: Annotated[Path, Option(help="A new folder.")]) -> None:
    """Write a model as ONNX, an image model also as a MONAI bundle, and its model card."""
    from fedward.api import load_model
    from fedward.use import export

    export.export(load_model(model), out)
    print(f"Wrote {', '.join(sorted(str(entry) for entry in out.iterdir()))}.")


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

"""The model card: what a stranger must know before using a model."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedward.report.text import epsilon_text, figure, interval_text
from fedward.tasks import get_task
from fedward.tasks.base import Portable
from fedward.use.model import Model


def _as_text(value: object) -> str:
    """So that a site's name cannot become a link, a tag or a table's cell."""
    return re.sub(r"[\\`*_\[\]<>|#!&~:@]", lambda mark: f"\\{mark[0]}", " ".join(str(value).split()))


_TEMPLATES = Environment(
    loader=PackageLoader("fedward", "use"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"text": _as_text, "figure": figure, "interval": interval_text, "epsilon": epsilon_text}


def model_card(model: Model, portable: Portable) -> str:
    steps = json.dumps({key: value for key, value in model.card.preprocessing.items() if key != "normalisation"})
    return _TEMPLATES.get_template("card.md").render(
        card=model.card, job=model.job, portable=portable, steps=steps, labels=get_task(model.job.task).labels
    )

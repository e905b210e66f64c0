"""A run's report: one offline HTML page."""

import operator

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedward.report.figures import curve
from fedward.report.text import caveats, epsilon_text, figure, score_table
from fedward.server.history import History
from fedward.tasks import get_task

TEMPLATES = Environment(loader=PackageLoader("fedward", "report"), autoescape=True, undefined=StrictUndefined)
TEMPLATES.filters |= {"figure": figure, "epsilon": epsilon_text}
TEMPLATES.tests["contains"] = operator.contains


def render_report(history: History) -> str:
    task = get_task(history.job["task"])
    headline, sites = task.labels[task.headline], list(history.samples)
    validation = [(record.round, record.validation) for record in history.rounds if record.validation]
    training = [(record.round, record.training) for record in history.rounds]
    plots = [(validation, task.headline, f"Validation {headline}"), (training, "loss", "Training loss")]
    return TEMPLATES.get_template("run.html").render(
        run=history,
        metric=task.headline,
        headline=headline,
        caveats=caveats(history),
        test=score_table(history.test, history) if history.test else None,
        curves=[
            curve(rounds, sites, metric, label, history.best_round)
            for rounds, metric, label in plots
            if any(s.pooled[metric] is not None for _, s in rounds)
        ],
    )

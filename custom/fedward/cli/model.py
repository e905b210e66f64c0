"""Commands that use a trained model."""

from fedward.cli.options import AsJson, Data, Model
from fedward.cli.output import print_facts, print_json


def evaluate(model: Model, data: Data, as_json: AsJson = False) -> None:
    """Score a model on all of a labelled data set."""
    from fedward.site import scoring

    (print_json if as_json else print_facts)(scoring.evaluate(model, data))

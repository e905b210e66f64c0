"""Which networks a site admits to a private job."""

import pytest
import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.site.model_checks import require_independent_rows
from fedward.tasks import TASKS, get_task, parse_job, probing
from helpers import table_job, tiny_job
from hospitals import BUDGET, code_of, hospital, request
from plugged import Applies, Beats, plug_model, plug_task

PRIVACY = {"unit": "record", "epsilon": 1}
COLUMNS = {"features": ["a", "b", "c"]}
BUILT_IN = [(task, model) for task in TASKS for model in get_task(task).job_type.MODELS]


def before_a_head(function):
    """A builder of networks that apply `function` to their input. Each has a parameter and a buffer at zero."""

    def build(job):
        head, gate = nn.Linear(len(job.features), 1), nn.Parameter(torch.zeros(1))
        network = Applies(lambda self, x: self.head(function(self, x)), head=head, gate=gate)
        network.register_buffer("stored", torch.zeros(1))
        return network

    return build


def keeps_a_mean(self, rows):
    self.stored.add_(rows.mean())
    return rows


def remembers(self, rows):
    earlier, self.last = getattr(self, "last", 0), rows.mean()
    return rows + earlier


def rejects_nan(self, rows):
    assert rows.isfinite().all()
    return rows


MOVES, STATEFUL = "one row of a batch moves the output for another", "in evaluation mode"
DEPENDENT = {
    "batch statistics": (lambda self, x: nn.functional.batch_norm(x, None, None, training=True), MOVES),
    "a batch mean": (lambda self, x: x - x.mean(0), MOVES),
    "earlier rows only": (lambda self, x: x.cumsum(0), MOVES),
    "a gate at zero": (lambda self, x: x + self.gate * x.mean(0), MOVES),
    "a gate that hides NaN": (lambda self, x: x + self.gate.relu() * x.nan_to_num().mean(0), MOVES),
    "a gate that opens below zero": (lambda self, x: x - x.mean(0) if self.gate < 0 else x, MOVES),
    "a gate that opens far from zero": (lambda self, x: x + (self.gate - 100).relu() * x.mean(0), MOVES),
    "a gate in a buffer": (lambda self, x: x - x.mean(0) if self.stored > 0 else x, MOVES),
    "only in the gradient": (lambda self, x: x + (self.gate - self.gate.detach()) * x.mean(0), MOVES),
    "a running mean": (keeps_a_mean, f"{STATEFUL} a pass changes layers.stored"),
    "a memory": (remembers, STATEFUL),
    "dropout that stays on": (lambda self, x: nn.functional.dropout(x), STATEFUL),
}


@pytest.mark.parametrize("columns", [COLUMNS, {}], ids=["settled", "features unknown"])
@pytest.mark.parametrize("network", DEPENDENT)
def test_a_network_whose_rows_depend_on_each_other_is_refused(network, columns, monkeypatch):
    function, cause = DEPENDENT[network]
    name = plug_model(monkeypatch, "seizure", before_a_head(function))
    with pytest.raises(UserError, match=f"'{name}' cannot run under privacy: {cause}.*test_model_checks.py, line"):
        require_independent_rows(table_job(PRIVACY, model=name, **columns))


@pytest.mark.parametrize(
    "builder",
    [
        lambda job: nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.LayerNorm(3), nn.Linear(3, 1)),
        lambda job: nn.Sequential(nn.ReLU(inplace=True), nn.utils.spectral_norm(nn.Linear(3, 1))),
        before_a_head(lambda self, x: self.head(x) * x.mul_(2)),
        before_a_head(lambda self, x: x.log()),
        before_a_head(rejects_nan),
    ],
)
@pytest.mark.parametrize("columns", [COLUMNS, {}], ids=["settled", "features unknown"])
def test_a_network_whose_rows_are_independent_is_admitted(builder, columns, monkeypatch):
    require_independent_rows(table_job(PRIVACY, model=plug_model(monkeypatch, "seizure", builder), **columns))


def test_a_network_that_fails_on_a_single_row_is_refused(monkeypatch):
    name = plug_model(monkeypatch, "seizure", before_a_head(lambda self, x: x.squeeze().flatten(1)))
    with pytest.raises(UserError, match="failed on a made-up input of 1×3"):
        require_independent_rows(table_job(PRIVACY, model=name, **COLUMNS))


def batch_statistics():
    return nn.BatchNorm2d(4, affine=False, track_running_stats=False)


class NormalisesTheBatch(Beats):
    def network(self, job):
        return nn.Sequential(nn.BatchNorm1d(4, affine=False, track_running_stats=False), nn.Linear(4, 1))


def test_the_networks_of_every_task_are_probed(monkeypatch):
    def polyp(job):
        return nn.Sequential(nn.Conv2d(3, 4, 1), batch_statistics(), nn.Conv2d(4, 1, 1))

    def pain(job):
        return nn.Sequential(nn.Conv2d(1, 4, 1), batch_statistics(), nn.Flatten(), nn.Linear(4 * job.side**2, 2))

    for values in (
        {"task": "polyp", "image_size": 32, "model": plug_model(monkeypatch, "polyp", polyp)},
        {"task": "pain", "image_size": 32, "model": plug_model(monkeypatch, "pain", pain)},
        {"task": plug_task(monkeypatch, NormalisesTheBatch)},
    ):
        with pytest.raises(UserError, match=MOVES):
            require_independent_rows(parse_job(values | {"privacy": PRIVACY}))
    require_independent_rows(tiny_job(privacy=PRIVACY))


@pytest.mark.parametrize(("task", "model"), BUILT_IN)
def test_a_built_in_network_is_admitted_unbuilt_and_would_pass_the_probe(task, model, monkeypatch):
    size = {} if task == "seizure" else {"image_size": 32}
    job = parse_job({"task": task, "model": model, "privacy": PRIVACY} | size)
    network = get_task(task).build_model(job)
    with monkeypatch.context() as patch:
        patch.setattr(type(get_task(task)), "build_model", None)
        require_independent_rows(job)
    monkeypatch.setattr(probing, "is_built_in", lambda job: False)
    probing.check_network(job, network)


def test_a_site_declines_such_a_network_before_it_reads_data(monkeypatch, tmp_path):
    name = plug_model(monkeypatch, "seizure", before_a_head(DEPENDENT["a batch mean"][0]))
    job = table_job(BUDGET, model=name)
    assert code_of(hospital(tmp_path, BUDGET).answer(request(job))) == "job"
    assert not (tmp_path / "state" / "cache").exists()

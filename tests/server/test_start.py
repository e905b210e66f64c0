"""A plugged network is tried on made-up input before the first round."""

import inspect
import random
import re

import numpy as np
import pytest
import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.core.seeds import derive_seed
from fedward.server.start import check_model, initial_model
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Task
from fedward.tasks.weights import get_weights
from helpers import assert_same_weights, make_loop, run_loop, table_job, tiny_job, write_table
from plugged import Applies, Beats, plug_model, plug_task

COLUMNS = {"features": ["features_0", "features_1", "features_2"]}
JOBS = {
    "seizure": {"task": "seizure"} | COLUMNS,
    "pain": {"task": "pain", "image_size": 32},
    "polyp": {"task": "polyp", "image_size": 64, "scales": [0.5]},
}


def plugged_job(patch, task, builder, **changes):
    return parse_job(JOBS[task] | {"model": plug_model(patch, task, builder)} | changes)


def place_of(function, offset=0):
    return re.escape(f"{__file__}, line {inspect.getsourcelines(function)[1] + offset}.")


def divides_by_zero(self, inputs):
    return 1 / 0


@pytest.mark.parametrize("task", JOBS)
def test_a_network_that_raises_is_named_with_its_cause_file_and_line(task, monkeypatch):
    job = plugged_job(monkeypatch, task, lambda job: Applies(divides_by_zero, layer=nn.Linear(1, 1)))
    cause = f"'{job.model}' failed on a made-up .* ZeroDivisionError: division by zero.*{place_of(divides_by_zero, 1)}"
    with pytest.raises(UserError, match=cause):
        check_model(job, None)


def test_a_builder_that_raises_or_returns_no_network_is_named(monkeypatch):
    def raises(job):
        return nn.Linear(job.width, 1)

    with pytest.raises(UserError, match=f"failed to build. AttributeError: .*'width'.*{place_of(raises, 1)}"):
        check_model(plugged_job(monkeypatch, "pain", raises), None)
    with pytest.raises(UserError, match=r"must return a torch\.nn\.Module, not NoneType"):
        check_model(plugged_job(monkeypatch, "pain", lambda job: None), None)


def with_convolution(function):
    return Applies(function, layer=nn.Conv2d(3, 1, 1))


@pytest.mark.parametrize(
    ("task", "network", "message"),
    [
        ("seizure", nn.Linear(3, 2), "returns 3×2 for an input of 3×3.*N×1"),
        ("seizure", nn.Sequential(nn.Linear(3, 1), nn.Flatten(0)), "returns 3 for"),
        ("pain", nn.Sequential(nn.Flatten(), nn.Linear(32 * 32, 1)), "returns 3×1 for.*N×2"),
        ("pain", nn.Linear(5, 2), "RuntimeError: mat1 and mat2"),
        ("pain", nn.LazyLinear(2), "uninitialized parameter"),
        ("polyp", nn.Conv2d(3, 2, 1), "returns 3×2×32×32 for.*N×1×H×W"),
        ("polyp", with_convolution(lambda self, x: {"out": self.layer(x)}), "returns a dict"),
        ("polyp", with_convolution(lambda self, x: self.layer(x) + torch.zeros(64, 64)), "input of 3×3×32×32"),
        ("polyp", with_convolution(lambda self, x: self.layer(x.view(len(x), -1).view(x.shape))), "view size"),
        ("polyp", with_convolution(lambda self, x: (x, x) if self.training else self.layer(x)), "returns a tuple"),
    ],
)
def test_a_network_that_a_site_could_not_use_is_refused(task, network, message, monkeypatch):
    with pytest.raises(UserError, match=f"{message}.*{re.escape(__file__)}, line"):
        check_model(plugged_job(monkeypatch, task, lambda job: network), None)


def test_a_backbone_that_cannot_take_the_image_size_is_refused():
    job = parse_job({"task": "pain", "model": "convnext", "backbone": "vit_tiny_patch16_224", "image_size": 64})
    with pytest.raises(
        UserError, match=r"on vit_tiny_patch16_224 failed .* AssertionError: Input height .* another backbone"
    ):
        check_model(job, None)


def test_a_seizure_network_is_judged_on_the_sites_columns(monkeypatch, tmp_path):
    def three_columns(job):
        return nn.Linear(3, 1)

    job = table_job(model=plug_model(monkeypatch, "seizure", three_columns), rounds=1)
    check_model(job, None)
    assert run_loop(job, {"a": write_table(tmp_path / "t.npz")}, tmp_path / "fits").history.status == "completed"
    loop = make_loop(job, {"a": write_table(tmp_path / "wide.npz", features=4)}, tmp_path / "wide")
    with pytest.raises(UserError, match=f"input of 3×4. RuntimeError: mat1 and mat2.*{place_of(three_columns)}"):
        loop.run()
    assert len(loop.federation.asked) == 1, "only the summaries"


def draws_everywhere(self, images):
    shift = random.random() + np.random.random() + torch.rand(())  # noqa: NPY002
    return self.layers(images) + shift


def next_draws():
    return random.random(), np.random.random(), torch.rand(()).item()  # noqa: NPY002


def seed_everything():
    random.seed(1)
    np.random.seed(2)  # noqa: NPY002
    torch.manual_seed(3)


def test_the_check_leaves_the_initial_weights_and_every_random_stream_as_they_were(monkeypatch):
    def build(job):
        return Applies(draws_everywhere, layers=nn.Sequential(nn.Conv2d(3, 1, 3), nn.BatchNorm2d(1), nn.Dropout()))

    job = plugged_job(monkeypatch, "polyp", build)
    seed_everything()
    untouched = next_draws()
    seed_everything()
    check_model(job, None)
    assert next_draws() == untouched
    seed_everything()
    torch.manual_seed(derive_seed(job.seed, "initial model"))
    expected, after_building = get_weights(get_task("polyp").build_model(job)), next_draws()
    seed_everything()
    assert_same_weights(initial_model(job, {}, None)[0], expected)
    assert next_draws() == after_building


def test_the_privacy_probe_leaves_the_initial_weights_as_they_were():
    private = tiny_job(privacy={"unit": "record", "epsilon": 1})
    assert_same_weights(initial_model(private, {}, None)[0], initial_model(tiny_job(), {}, None)[0])


class TwoLogits(Beats):
    def network(self, job):
        return nn.Linear(4, 2)


class OnlyPortable(Beats):
    """Like a subclass of `Task` that was written before there were probes."""

    def probes(self, job, model):
        return Task.probes(self, job, model)

    def network(self, job):
        return nn.Linear(5, 1)


class NotPortable(OnlyPortable):
    portable = Task.portable


def test_a_plugins_task_is_checked_as_far_as_it_tells_its_input(monkeypatch):
    def check(task_type):
        check_model(parse_job({"task": plug_task(monkeypatch, task_type)}), None)

    check(Beats)
    check(NotPortable)
    with pytest.raises(UserError, match=f"returns 3×2 .* one logit for each sample.*{place_of(TwoLogits.network)}"):
        check(TwoLogits)
    with pytest.raises(UserError, match="RuntimeError: mat1 and mat2"):
        check(OnlyPortable)


def test_the_lead_learns_that_a_network_cannot_be_private_before_any_site_is_asked(monkeypatch):
    def build(job):
        width = len(job.features or range(53))
        return nn.Sequential(nn.BatchNorm1d(width, affine=False, track_running_stats=False), nn.Linear(width, 1))

    name = plug_model(monkeypatch, "seizure", build)
    check_model(table_job(model=name), None)
    check_model(table_job({"unit": "site", "epsilon": 1}, model=name), None)
    with pytest.raises(UserError, match="one row of a batch moves the output for another"):
        check_model(table_job({"unit": "patient", "epsilon": 1}, model=name), None)

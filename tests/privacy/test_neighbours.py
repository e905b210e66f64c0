"""Whatever the task, the network and the settings, a unit adds to a private step what it would add alone."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from randomgen import ChaCha
from torch import nn
from torch.nn import functional

from fedward.privacy import mechanisms
from fedward.privacy.plan import plan_for
from fedward.site.hardware import place
from fedward.site.private_training import UnitRows, train_private_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Batch
from fedward.tasks.cache import Excerpt
from fedward.tasks.classifier import Sample
from fedward.tasks.data import Record
from fedward.tasks.pain.data import Faces
from fedward.tasks.seizure.windows import Windows
from plugged import Applies, Beats, plug_model, plug_task

CLIP = 1e-3
PAIN, POLYP = {"task": "pain", "image_size": 32}, {"task": "polyp", "image_size": 32, "decoder_width": 8}
FROZEN = {"pretrained": True, "backbone_lr_factor": 0}
ONLY_SCALES = {"model": "convnext", "scales": (1, 2), "augment": False}


class InMemory(Excerpt):
    def scratch(self, shape, dtype):
        return np.empty(shape, dtype)


def made_up_records(task, sizes, rng):
    """`sizes` holds each patient's number of samples."""
    records = []
    for patient, size in enumerate(sizes):
        labels, name = rng.integers(2, size=size), str(patient)
        if task == "seizure":
            channels = rng.integers(1, 4, size)
            entry = InMemory(None, {}, {"features": rng.normal(size=(channels.sum(), 53)).astype(np.float32)})
            records.append(Windows(entry, size, name, labels=labels, channels=channels))
        elif task == "pain":
            entry = InMemory(None, {}, {"faces": rng.integers(256, size=(size, 32, 32), dtype=np.uint8)})
            records.append(Faces(entry, size, name, name=name, labels=labels, is_video=True))
        elif task == "polyp":
            for image in rng.integers(256, size=(size, 32, 32, 4), dtype=np.uint8):
                image[..., 3] = 255 * (np.arange(32) < rng.integers(32))
                records.append(Record(InMemory(None, {}, {"pixels": image}), 1, name))
        else:
            for label in labels:
                entry = InMemory(None, {}, {"sample": rng.normal(size=4).astype(np.float32)})
                records.append(Sample(entry, 1, name, label=label))
    return records


def private_job(values, unit, **privacy):
    privacy = {"unit": unit, "noise": 0, "clip": CLIP, "sample_rate": 1, "steps": 1} | privacy
    return parse_job({"precision": "fp32", "clip_value": None, "privacy": privacy} | values)


def new_model(job):
    torch.manual_seed(0)
    return place(get_task(job.task).build_model(job), torch.device("cpu"))


def clipped_sum(job, model, records, choose, seed=0):
    """The sum in one step that samples `choose(count of units)`. The secret key is `seed`, and the weights stay."""
    task, plan, gradients = get_task(job.task), plan_for(job), []

    def keep(stepper, progress):
        gradients.extend(parameter.grad.flatten() for parameter in stepper.parameters)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mechanisms, "secret_generator", lambda: np.random.Generator(ChaCha(key=seed)))
        patch.setattr(mechanisms, "poisson_sample", lambda units, rate, rng: np.array(choose(units), int))
        patch.setattr("fedward.site.training.Stepper.step", keep)
        feed = task.feed(records, job, model)
        train_private_round(task, model, feed, UnitRows(records, feed, plan), job, plan, 1, 1, lambda: None, "")
    return torch.cat(gradients).double()


def moved_by_one_unit(job, model, sizes, removed, seed):
    """In clips."""
    records = made_up_records(job.task, sizes, np.random.default_rng(seed))
    whole = clipped_sum(job, model, records, range, seed)
    rest = clipped_sum(job, model, records, lambda units: np.delete(np.arange(units), removed % units), seed)
    return (whole - rest).norm().item() / CLIP


def minus_the_batch_mean(self, inputs):
    return self.layer(inputs - inputs.mean(0))


class MixesAtRandom(Beats):
    """Its feed mixes the rows that it is given, and draws from every generator within reach."""

    def feed(self, records, job, model):
        plain = super().feed(records, job, model)

        def take(indices, rng):
            inputs, targets, _ = plain.take(indices, rng)
            shift = rng.normal() + random.random() + np.random.normal() + torch.randn(())  # noqa: NPY002
            return Batch(inputs + inputs.roll(1, 0) + shift, targets)

        return plain._replace(take=take)


def with_batch_mean(task, layer):
    return lambda patch: {
        "task": task,
        **{"pain": PAIN, "polyp": POLYP}.get(task, {}),
        "model": plug_model(patch, task, lambda job: Applies(minus_the_batch_mean, layer=layer())),
    }


NETWORKS = {
    "seizure": lambda patch: {"task": "seizure"},
    "seizure, plugged": with_batch_mean("seizure", lambda: nn.Linear(53, 1)),
    "pain": lambda patch: PAIN,
    "pain, frozen backbone": lambda patch: PAIN | FROZEN | {"model": "resnet50"},
    "pain, plugged": with_batch_mean("pain", lambda: nn.Sequential(nn.Flatten(), nn.Linear(32 * 32, 2))),
    "polyp, frozen backbone": lambda patch: POLYP | FROZEN | {"model": "convnext"},
    "polyp, frozen backbone, only scales": lambda patch: POLYP | FROZEN | ONLY_SCALES,
    "polyp, caranet": lambda patch: POLYP | {"model": "caranet", "backbone": "test_resnet"},
    "polyp, plugged": with_batch_mean("polyp", lambda: nn.Conv2d(3, 1, 3)),
    "a plugin's feed": lambda patch: {"task": plug_task(patch, MixesAtRandom)},
}
SETTINGS = {
    "pain": {"augment": st.booleans()},
    "polyp": {
        "augment": st.booleans(),
        "distort": st.booleans(),
        "every_scale": st.booleans(),
        "scales": st.sampled_from([(1, 2), (1,)]),
    },
}


@pytest.mark.parametrize("unit", ["record", "patient"])
@pytest.mark.parametrize("network", NETWORKS)
def test_removing_one_unit_moves_the_clipped_sum_by_no_more_than_the_clip(network, unit, monkeypatch):
    values = NETWORKS[network](monkeypatch)
    model, moves = new_model(private_job(values, unit)), []
    is_slow = "backbone" in network or "caranet" in network

    @settings(max_examples=5 if is_slow else 20)
    @given(
        changes=st.fixed_dictionaries({"batch_size": st.sampled_from([2, 3, None])} | SETTINGS.get(values["task"], {})),
        rows_per_patient=st.sampled_from([None, 1, 3]),
        sizes=st.lists(st.integers(1, 3 if is_slow else 6), min_size=3, max_size=4 if is_slow else 8),
        removed=st.integers(0, 40),
        seed=st.integers(0, 1000),
    )
    def check(changes, rows_per_patient, sizes, removed, seed):
        job = private_job(changes | values, unit, rows_per_patient=rows_per_patient)
        moves.append(moved_by_one_unit(job, model, sizes, removed, seed))
        assert moves[-1] <= 1.001

    check()
    assert max(moves) > 0.999, "no unit reached the clip, so the bound was not put to the test"


def test_each_image_of_a_private_step_draws_its_scale():
    job = private_job(POLYP | FROZEN | ONLY_SCALES, "record")
    model, records = new_model(job), made_up_records("polyp", [8], np.random.default_rng(0))
    passes = []
    model.register_forward_pre_hook(lambda model, inputs: passes.append(inputs[0].shape))
    clipped_sum(job, model, records, range)
    assert sorted(shape[-1] for shape in passes) == [32, 64], "one pass for each scale"


def at_the_edge_of_overflow(model, sizes):
    """Set weights under which each unit's gradient is finite in a batch of the first size, and not of the second."""

    def gradient(bias, size):
        logits = torch.full((size,), bias, requires_grad=True)
        loss = functional.binary_cross_entropy_with_logits(logits, torch.zeros(size), pos_weight=torch.ones(1))
        return torch.autograd.grad(loss * size, logits)[0][0]

    for bias in np.linspace(0.1, 3, 3000, dtype=np.float32).tolist():
        finite, overflowing = (gradient(bias, size) for size in sizes)
        for weight in (2.0**64 / overflowing.item() * (1 + step * 2.0**-24) for step in range(-4, 5)):
            if (finite * weight).square().isfinite() and (overflowing * weight).square().isinf():
                with torch.no_grad():
                    for parameter in model.parameters():
                        parameter.zero_()
                    model.layers[4].bias[0], model.layers[6].weight[0, 0], model.layers[6].bias[0] = 1e-35, weight, bias
                return
    raise AssertionError("no such weights")


def test_no_weights_turn_the_size_of_a_batch_into_a_gradient():
    job = private_job({"task": "seizure"}, "record")
    at_the_edge_of_overflow(model := new_model(job), (51, 50))
    (record,) = made_up_records("seizure", [51], np.random.default_rng(0))
    records = [replace(record, channels=np.ones(51, int), labels=np.zeros(51, int))]
    whole, rest = (clipped_sum(job, model, records, lambda units, n=n: range(n)) for n in (51, 50))
    assert (whole - rest).norm() <= 1.001 * CLIP


@pytest.mark.parametrize("unit", ["record", "patient"])
@pytest.mark.parametrize("network", ["seizure", "pain", "polyp, frozen backbone, only scales"])
def test_the_shape_of_a_units_pass_does_not_depend_on_who_else_was_sampled(network, unit, monkeypatch):
    job = private_job(NETWORKS[network](monkeypatch), unit)
    model, shapes = new_model(job), []
    records = made_up_records(job.task, [3, 1, 2, 3, 1], np.random.default_rng(0))
    getattr(model, "layers", model).register_forward_pre_hook(lambda model, inputs: shapes.append(inputs[0].shape))
    for alone in range(5):
        clipped_sum(job, model, records, lambda units, alone=alone: [alone])
    each_alone = set(shapes)
    shapes.clear()
    clipped_sum(job, model, records, lambda units: range(5))
    assert set(shapes) == each_alone


def test_a_units_draws_differ_from_other_units_and_from_step_to_step():
    generators, draws = mechanisms.UnitGenerators(), []
    for _ in range(3):
        step = [generators.of(unit).integers(2**62, size=40).tolist() for unit in range(4)]
        assert generators.of(2).integers(2**62, size=40).tolist() == step[2]
        draws += [draw for stream in step for draw in stream]
        generators.next_step()
    draws += mechanisms.UnitGenerators().of(0).integers(2**62, size=40).tolist()
    assert len(set(draws)) == len(draws)


def test_a_patient_gives_other_rows_and_other_poses_in_each_step():
    job = private_job(PAIN, "patient", rows_per_patient=2, steps=6)
    task, model, plan = get_task("pain"), new_model(job), plan_for(job)
    records = made_up_records("pain", [500], np.random.default_rng(0))
    feed, rows, draws = task.feed(records, job, model), set(), set()

    def take(indices, rng):
        rows.add(tuple(indices))
        draws.add(rng.random())
        return feed.take(indices, rng)

    watched = feed._replace(take=take)
    train_private_round(task, model, watched, UnitRows(records, feed, plan), job, plan, 1, 1, lambda: None, "")
    assert len(rows) == len(draws) == 6


def tied():
    first, second = nn.Linear(53, 53), nn.Linear(53, 53)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Linear(53, 1))


def with_two_layers(function):
    def build():
        hidden = nn.Linear(53, 53)
        return Applies(function, hidden=hidden, head=nn.Linear(53, 1), listed=[hidden.weight])

    return build


UNUSUAL = {
    "a layer called twice": with_two_layers(lambda self, x: self.head(self.hidden(self.hidden(x).tanh()))),
    "a weight used outside its layer": with_two_layers(
        lambda self, x: self.head(functional.linear(self.hidden(x).tanh(), self.hidden.weight.T))
    ),
    "a weight in a plain list": with_two_layers(lambda self, x: self.head(self.hidden(x).tanh() @ self.listed[0])),
    "an unused layer": with_two_layers(lambda self, x: self.head(x)),
    "a branch on a value": with_two_layers(lambda self, x: self.head(self.hidden(x) if x.isfinite().all() else x)),
    "rows on another axis": with_two_layers(lambda self, x: self.head(self.hidden(x.expand(2, -1, -1)).mean(0))),
    "tied weights": tied,
    "a scalar parameter": lambda: Applies(
        lambda self, x: self.gain * self.head(x), head=nn.Linear(53, 1), gain=nn.Parameter(torch.tensor(2.0))
    ),
    "a recurrent layer": lambda: Applies(
        lambda self, x: self.head(self.lstm(x[..., None])[0][:, -1]),
        lstm=nn.LSTM(1, 4, batch_first=True),
        head=nn.Linear(4, 1),
    ),
}


@pytest.mark.parametrize("unit", ["record", "patient"])
@pytest.mark.parametrize("network", UNUSUAL)
def test_an_unusual_network_gets_each_units_true_gradient_clipped(network, unit, monkeypatch):
    name = plug_model(monkeypatch, "seizure", lambda job: UNUSUAL[network]())
    job = private_job({"task": "seizure", "model": name}, unit)
    task, model, rng = get_task("seizure"), new_model(job), np.random.default_rng(0)
    records = made_up_records("seizure", [1, 4, 4, 5], rng)
    if unit == "record":
        records = [replace(record, channels=np.ones_like(record.channels)) for record in records]
    records[1].entry.read("features")[0] = np.nan
    feed, expected = task.feed(records, job, model), 0
    units = UnitRows(records, feed, plan_for(job))
    for rows in np.split(units.order, units.starts[1:]):
        loss = task.loss(model, feed.take(rows, rng))
        parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        expected += gradient * CLIP / gradient.norm() if gradient.isfinite().all() else 0
    assert (clipped_sum(job, model, records, range) - expected).norm() < 1e-3 * CLIP


def test_a_plugged_table_model_takes_its_records_in_vectorised_calls(monkeypatch):
    name = plug_model(monkeypatch, "seizure", lambda job: nn.Linear(53, 1))
    job = private_job({"task": "seizure", "model": name}, "record")
    model, calls = new_model(job), []
    (record,) = made_up_records("seizure", [500], np.random.default_rng(0))
    model.layers.register_forward_hook(lambda layer, inputs, output: calls.append(len(output)))
    clipped_sum(job, model, [replace(record, channels=np.ones(500, int))], range)
    assert calls == [1] * 8, "64 records to a pass"

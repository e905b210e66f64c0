"""Neighbouring data sets, run through a real site, measure what the accounting assumes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedward.core.messages import Request
from fedward.privacy import mechanisms
from fedward.privacy.gradients import ClippedSum
from fedward.privacy.plan import plan_for
from fedward.site.hardware import place
from fedward.site.private_gradients import PrivateGradients
from fedward.site.private_training import UnitRows
from fedward.site.splits import split_independently
from fedward.site.training import learning_rates
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Batch
from fedward.tasks.data import Record
from fedward.tasks.seizure.feed import row_feed
from fedward.tasks.weights import get_weights
from helpers import assert_same_weights, make_sites, table_job, tiny_job, write_table

CLIP = 0.01
ONE_SGD_STEP = {"optimizer": "sgd", "lr": 1, "schedule": "constant", "clip_value": None, "local_epochs": 1}
COLUMNS = {"features": ["features_0", "features_1", "features_2"]}


def private(unit, **changes):
    return {"unit": unit, "noise": 0, "clip": CLIP, "sample_rate": 1, "steps": 1, "statistics_share": 0.2} | changes


def start_of(job):
    torch.manual_seed(0)
    return get_weights(get_task(job.task).build_model(job))


def ask(site, job, **fields):
    return site.answer(Request(**{"run": "run", "job": job.model_dump(mode="json"), "seconds": 600} | fields))


def step(job, data, folder, **fields):
    """The change of the weights in one round at a new site, as one vector."""
    return step_at(make_sites(job, {"a": data}, folder)[0], job, **fields)


def step_at(site, job, **fields):
    start = start_of(job)
    update = ask(site, job, weights=start, train=True, round=1, **fields).weights
    return np.concatenate([(update[name].astype(float) - start[name]).ravel() for name in start])


def with_extra(table, path, rows, value, label=1):
    """The table with one more patient, whose id falls on the training side."""
    arrays = dict(np.load(table))
    patient = next(
        n for n in range(1000, 2000) if split_independently([Record(None, 1, str(n))], b"seed:0", 0.15, 0.15)["train"]
    )
    extra = {"patient": np.full(rows, patient), "label": np.full(rows, label), "features": np.full((rows, 3), value)}
    np.savez(path, **{name: np.concatenate([arrays[name], extra[name]]) for name in arrays})
    return path


@pytest.mark.parametrize("value", [3.0, 1e15, 3e38])
@pytest.mark.parametrize(
    ("unit", "rows", "bound"), [("record", 1, CLIP), ("patient", 700, CLIP), ("site", 700, 2 * CLIP)]
)
def test_one_unit_moves_the_update_by_no_more_than_its_sensitivity(unit, rows, bound, value, tmp_path):
    job = table_job(private(unit, rows_per_patient=None), **ONE_SGD_STEP, **COLUMNS, compress=False)
    table = write_table(tmp_path / "t.npz")
    one, other = (
        step(job, data, tmp_path / data.stem) for data in (table, with_extra(table, tmp_path / "u.npz", rows, value))
    )
    assert np.isfinite(other).all()
    assert np.linalg.norm(one - other) <= bound * 1.001
    if value == 3 and unit != "site":
        assert np.linalg.norm(one - other) == pytest.approx(bound, rel=0.001)


@pytest.mark.parametrize(("unit", "rows"), [("record", 1), ("patient", 500), ("site", 500)])
@pytest.mark.parametrize("value", [0.5, 3e38])
def test_one_unit_moves_the_summary_by_no_more_than_its_sensitivity(unit, rows, value, tmp_path):
    job, table, sums = table_job(private(unit)), write_table(tmp_path / "t.npz"), []
    for data in (table, with_extra(table, tmp_path / "u.npz", rows, value)):
        statistics = ask(make_sites(job, {"a": data}, tmp_path / data.stem)[0], job).statistics
        sums.append(np.concatenate([statistics["units"], statistics["bounded"]]) * np.sqrt(0.5))
    assert 0.1 < np.linalg.norm(sums[0] - sums[1]) <= (2 if unit == "site" else 1) + 1e-9


def test_a_patients_scores_count_once_however_many_rows_they_have(tmp_path):
    job = table_job(private("patient"), **COLUMNS)
    (site,) = make_sites(job, {"a": write_table(tmp_path / "t.npz", rows=200)}, tmp_path)
    scores = ask(site, job, weights=start_of(job), score="test").scores
    assert scores["samples"].sum() == pytest.approx(len(site.workload.parts["test"]))
    assert not scores["loss"].any()
    assert not scores["events"].any()


@pytest.mark.parametrize("poison", [1e3, 1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"task": "seizure"}, 1),
        ({"task": "seizure"}, 4),
        ({"task": "pain", "image_size": 32}, 1),
        ({"task": "pain", "image_size": 32}, 3),
        ({"task": "polyp", "backbone": "test_convnext", "backbone_lr_factor": 0, "decoder_width": 8}, 1),
        ({"task": "polyp", "backbone": "test_resnet", "model": "caranet"}, 1),
    ],
)
def test_every_model_sums_each_units_clipped_gradient_and_drops_one_that_is_not_finite(settings, rows, poison):
    torch.manual_seed(0)
    job, task = parse_job(settings), get_task(settings["task"])
    model = place(task.build_model(job), torch.device("cpu")).eval()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in learning_rates(model, job))
    shape = {"seizure": (53,), "pain": (1, 32, 32), "polyp": (3, 32, 32)}[job.task]
    inputs, targets = torch.randn(3, rows, *shape), torch.randint(2, (3, rows, *[1, 32, 32] * (job.task == "polyp")))
    inputs[1, 0] *= poison
    targets = targets if job.task == "pain" else targets.float()
    total, expected = ClippedSum(model, CLIP), 0
    for unit in map(Batch, inputs, targets):
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(task.loss(model, unit), total.parameters)])
        expected += gradient * (CLIP / gradient.norm()).clamp(max=1) if gradient.norm().isfinite() else 0
    if total.takes_batches(rows):
        batch = Batch(inputs.flatten(0, 1), targets.flatten(0, 1))
        total.add_batch(lambda: task.loss(model, batch) * 3 * rows, torch.ones(3, rows, dtype=torch.bool))
    else:
        for unit in map(Batch, inputs, targets):
            total.add_unit([lambda unit=unit: task.loss(model, unit)])
    ours = torch.cat([total.sums[parameter].flatten() for parameter in total.parameters])
    assert (ours - expected).norm() < 1e-3 * CLIP


def test_patients_of_any_size_each_give_their_mean_gradient():
    torch.manual_seed(0)
    sizes, job = [5, 1, 4, 5000, 40, 33], table_job(private("patient", rows_per_patient=None))
    task, inputs, targets = get_task("seizure"), torch.randn(sum(sizes), 53), torch.rand(sum(sizes)).round()
    model, feed = task.build_model(job), row_feed(inputs, targets, None, torch.device("cpu"))
    units = UnitRows([Record(None, size, str(index)) for index, size in enumerate(sizes)], feed, plan_for(job))
    generators = mechanisms.UnitGenerators()
    groups = units.groups(np.arange(6), feed.rows_per_pass, generators)
    ours = PrivateGradients(task, model, feed, job, 1e9).clipped_sum(groups, generators)
    loss = sum(task.loss(model, Batch(*own)) for own in zip(inputs.split(sizes), targets.split(sizes), strict=True))
    torch.testing.assert_close(tuple(ours.sums.values()), torch.autograd.grad(loss, ours.parameters))
    units.most = 30
    chosen = [
        np.unique(rows) for group in units.groups(np.array([3, 4]), 99, generators) for _, rows in group.each_unit()
    ]
    assert [
        (len(rows), rows.min() >= low, rows.max() < high)
        for rows, low, high in zip(chosen, (10, 5010), (5010, 5050), strict=True)
    ] == [(30, True, True)] * 2


def test_the_bound_holds_under_bf16(tmp_path):
    job = table_job(private("patient", rows_per_patient=None), **ONE_SGD_STEP, **COLUMNS, precision="bf16")
    lone = with_extra(write_table(tmp_path / "none.npz", patients=0), tmp_path / "one.npz", 50, 3.0)
    assert np.linalg.norm(step(job, lone, tmp_path)) == pytest.approx(CLIP, rel=1e-4)


@pytest.mark.parametrize(("unit", "sensitivity"), [("record", 1), ("patient", 1), ("site", 2)])
def test_the_noise_has_its_scale_even_for_an_empty_batch_and_differs_under_one_seed(unit, sensitivity, tmp_path):
    job = table_job(private(unit, noise=30, sample_rate=1e-7, statistics_share=0), **ONE_SGD_STEP, **COLUMNS)
    table = write_table(tmp_path / "t.npz")
    one, other = (step(job, table, tmp_path / name, units=1e7)[7:] for name in "ab")  # past the buffers
    assert one.std() == pytest.approx(30 * CLIP * sensitivity, rel=0.05)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.06


@pytest.mark.parametrize(("unit", "sensitivity"), [("record", 1), ("patient", 1), ("site", 2)])
def test_the_summary_gets_the_plans_noise(unit, sensitivity, tmp_path):
    job = table_job({"unit": unit, "epsilon": 0.1, "sample_rate": 0.01, "statistics_share": 0.2})
    (site,) = make_sites(job, {"a": write_table(tmp_path / "t.npz", patients=3, rows=1, features=3000)}, tmp_path)
    deviation = ask(site, job).statistics["bounded"].std() * np.sqrt(0.5)
    assert deviation == pytest.approx(plan_for(job).noise_for("summary") * sensitivity, rel=0.05)


@pytest.mark.parametrize(("side", "number"), [("validation", 2), ("test", 1)])
@pytest.mark.parametrize(("unit", "sensitivity"), [("record", 1), ("patient", 1), ("site", 2)])
def test_scores_get_the_plans_noise(unit, sensitivity, side, number, tmp_path):
    job = table_job({"unit": unit, "epsilon": 1, "statistics_share": 0.2}, rounds=1, **COLUMNS)
    (site,), start = make_sites(job, {"a": write_table(tmp_path / "t.npz")}, tmp_path), start_of(job)
    replies = [ask(site, job, run=f"run-{n}", weights=start, score=side, round=number) for n in range(40)]
    # Each of the 16 noised sums is spread evenly over a stretch of a histogram.
    histograms = np.array([np.concatenate([reply.scores["negatives"], reply.scores["positives"]]) for reply in replies])
    sums = np.add.reduceat(histograms, np.flatnonzero(np.diff(histograms[0], prepend=np.inf)), axis=1)
    assert sums.shape == (40, 16)
    deviation = np.sqrt(sums.var(0, ddof=1).mean())
    assert deviation == pytest.approx(plan_for(job).noise_for(side) * sensitivity, rel=0.16)


def alike_table(path, patients):
    """Patients of one row each, all the same, so that an update is in proportion to the number that were sampled."""
    np.savez(path, patient=np.arange(patients), label=np.ones(patients, int), features=np.ones((patients, 3)))
    return path


def training_patients(patients):
    return len(split_independently([Record(None, 1, str(n)) for n in range(patients)], b"seed:0", 0.15, 0.15)["train"])


@pytest.mark.parametrize("unit", ["record", "patient"])
def test_a_step_samples_units_at_the_plans_rate(unit, tmp_path):
    rate, units = 0.25, training_patients(200)
    job = table_job(private(unit, sample_rate=rate), **ONE_SGD_STEP, **COLUMNS)
    (site,) = make_sites(job, {"a": alike_table(tmp_path / "t.npz", 200)}, tmp_path)
    sampled = np.array([np.linalg.norm(step_at(site, job, run=f"run-{n}")) * rate / CLIP for n in range(60)])
    np.testing.assert_allclose(sampled, sampled.round(), atol=0.01)
    assert sampled.mean() == pytest.approx(units * rate, rel=0.12)
    assert sampled.std() == pytest.approx(np.sqrt(units * rate * (1 - rate)), rel=0.5)


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
@pytest.mark.parametrize("unit", ["record", "patient", "site"])
def test_without_noise_and_clipping_training_is_plain_training(unit, strategy, tmp_path):
    table = write_table(tmp_path / "t.npz")
    common = ONE_SGD_STEP | COLUMNS | {"lr": 0.1, "local_epochs": 4, "strategy": strategy, "mu": 2}
    plain = step(table_job(**common), table, tmp_path / "plain")
    patients = training_patients(30)
    job = table_job(private(unit, clip=None, steps=4), **common)
    ours = step(job, table, tmp_path / "private", units=patients * (10 if unit == "record" else 1))
    np.testing.assert_allclose(ours, plain, atol=1e-6)
    assert np.abs(plain).max() > 1e-3


@pytest.mark.parametrize("unit", ["record", "site"])
def test_no_batchnorm_statistic_frozen_weight_or_loss_leaves(unit, polyp_sites, tmp_path):
    job = tiny_job(model="caranet", backbone="test_resnet", pretrained=True, backbone_lr_factor=0)
    job = job.changed({"privacy": private(unit, noise=1, sample_rate=0.1, statistics_share=0)})
    (site,), start = make_sites(job, {"a": polyp_sites["site-1"]}, tmp_path), start_of(job)
    summary, result = ask(site, job), ask(site, job, weights=start, train=True, round=1, score="validation")
    fixed = [name for name in start if name.startswith("backbone.") or "running_" in name or "num_batches" in name]
    assert_same_weights(*({name: weights[name] for name in fixed} for weights in (start, result.weights)))
    assert all((result.weights[name] != start[name]).any() for name in start if name not in fixed)
    assert (summary.samples, summary.statistics, result.loss) == (None, {}, None)
    assert not any(values.any() for values in result.scores.values())


def test_poisson_sampling_takes_each_unit_independently():
    rng = mechanisms.secret_generator()
    taken = np.array([np.isin(np.arange(10), mechanisms.poisson_sample(10, 0.3, rng)) for _ in range(5000)])
    np.testing.assert_allclose(taken.mean(0), 0.3, atol=0.04)
    np.testing.assert_allclose(np.corrcoef(taken.T), np.eye(10), atol=0.08)


@given(arrays(float, (4, 3)))
def test_clipped_rows_are_finite_and_in_the_ball(rows):
    assert (np.linalg.norm(mechanisms.clipped_rows(rows), axis=1) <= 1 + 1e-12).all()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2))
def test_no_patient_moves_another_in_the_split(pairs):
    records = [Record(None, 1, str(patient), (f"pixels:{image}",)) for patient, image in pairs]
    whole = split_independently(records, b"secret", 0.3, 0.3)
    without = split_independently([r for r in records if r.patient != records[0].patient], b"secret", 0.3, 0.3)
    assert without == {side: [r for r in part if r.patient != records[0].patient] for side, part in whole.items()}


@given(arrays(np.float32, (2, 3)))
def test_any_two_updates_of_a_site_are_within_twice_the_clip(trained):
    start, rng = {"weight": np.zeros(3, np.float32)}, mechanisms.secret_generator()
    one, other = (mechanisms.noised_update(start, {"weight": row}, start, CLIP, 0, rng)["weight"] for row in trained)
    assert np.linalg.norm(one - other) <= 2 * CLIP * 1.001

import numpy as np
import pytest
import torch

from fedward.core.seeds import derive_seed
from fedward.site.hardware import place, share_of_cores, training_dtype
from fedward.site.training import train_round
from fedward.tasks import get_task
from fedward.tasks.base import Batch, Feed
from fedward.tasks.weights import get_weights, set_weights
from helpers import assert_same_weights, first, last_weights, read_data, run_loop, tiny_job

PLAIN = {"optimizer": "sgd", "schedule": "constant", "clip_value": None}


class Regression:
    def loss(self, model, batch):
        return (model(batch.inputs) - batch.targets).square().mean()


def test_one_site_under_fedavg_with_sgd_is_plain_training(polyp_sites, tmp_path):
    job, task = tiny_job(**PLAIN, lr=0.05, rounds=3), get_task("polyp")
    loop = run_loop(job, first(polyp_sites, 1), tmp_path)
    model = place(task.build_model(job), torch.device("cpu"))
    set_weights(model, loop.federation.asked[1]["site-1"].weights)
    feed = task.feed(loop.federation.sites["site-1"].workload.parts["train"], job, model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, fused=True)
    for epoch in (1, 2, 3):
        for (batch,) in feed.epoch(np.random.default_rng(derive_seed(job.seed, "site-1", epoch))):
            optimizer.zero_grad()
            task.loss(model, batch).backward()
            optimizer.step()
    assert_same_weights(last_weights(loop), get_weights(model))


def test_the_fedprox_gradient_is_that_of_the_squared_distance():
    torch.manual_seed(0)
    batch, mu = Batch(torch.randn(8, 3), torch.randn(8, 1)), 3.0
    ours, reference = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)
    reference.load_state_dict(ours.state_dict())
    start = [parameter.detach().clone() for parameter in reference.parameters()]
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        distance = sum((w - x).square().sum() for w, x in zip(reference.parameters(), start, strict=True))
        (Regression().loss(reference, batch) + mu / 2 * distance).backward()
        optimizer.step()
    job = tiny_job(**PLAIN, strategy="fedprox", mu=mu, lr=0.1)
    train_round(Regression(), ours, Feed(5, lambda rng: [[batch]] * 5, None), job, 1, 0, lambda: None, "")
    torch.testing.assert_close(ours.state_dict(), reference.state_dict())


@pytest.mark.parametrize(("number", "factor"), [(1, 1), (3, 0.5)])
def test_lr_and_its_schedule_reach_the_sites(number, factor):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    feed = Feed(1, lambda rng: [[Batch(torch.ones(1, 1), torch.ones(1, 1))]], None)
    job = tiny_job(optimizer="sgd", lr=0.25, rounds=4, clip_value=0.5)
    train_round(Regression(), model, feed, job, number, 0, lambda: None, "")
    assert model.weight.item() == pytest.approx(0.25 * factor * 0.5)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_frozen_backbone_stays_and_the_rest_learns(precision, polyp_sites):
    job, task = tiny_job(pretrained=True, backbone_lr_factor=0, precision=precision), get_task("polyp")
    model = task.build_model(job)
    before = get_weights(model)
    feed = task.feed(read_data("polyp", polyp_sites["site-1"], image_size=32).records[:8], job, model)
    losses = [train_round(task, model, feed, job, 1, 0, lambda: None, "") for _ in range(3)]
    moved = {name.split(".")[0] for name, array in get_weights(model).items() if (array != before[name]).any()}
    assert moved == {"laterals", "smoothing", "head"}
    assert losses[-1] < losses[0]


def test_sites_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("fedward.site.hardware._CORES", 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(8)))
    assert [share_of_cores(sites) for sites in (1, 3, 8, 20)] == [8, 2, 1, 1]


@pytest.mark.parametrize(("features", "dtype"), [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)])
def test_bf16_only_where_the_cpu_has_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert training_dtype("auto", torch.device("cpu")) == dtype

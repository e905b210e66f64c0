"""One unit moves a site's private scores by its own row alone, even if the network ties rows together."""

import numpy as np
import pytest
import torch
from torch import nn

from fedward.core.messages import Request
from fedward.site.datasets import open_dataset
from fedward.site.private_scoring import score_units_apart
from fedward.site.settings import read_source
from fedward.site.work import work_on
from fedward.site.workload import find_placement, prepare_data, site_settings, split_data
from fedward.tasks import get_task, parse_job
from fedward.tasks.synthetic import write_sites
from fedward.tasks.weights import get_weights
from helpers import make_sites, tiny_job, write_table
from plugged import Applies, Beats, plug_model, plug_task


def flips_with_the_batch(self, inputs):
    """Every row's answer turns on whether the batch has an odd number of rows."""
    return self.layer(inputs) * 0 + self.answer * (-1) ** len(inputs)


def branches_too(self, inputs):
    return flips_with_the_batch(self, inputs) if inputs.isfinite().all() else None


def network(layer, answer=(5.0,), function=flips_with_the_batch):
    return Applies(function, layer=layer, answer=nn.Parameter(torch.tensor(answer)))


class FlippingBeats(Beats):
    def network(self, job):
        return network(nn.Linear(4, 1))


def seizure(function):
    def prepare(patch, folder, request):
        name = plug_model(patch, "seizure", lambda job: network(nn.Linear(3, 1), function=function))
        columns = ["features_0", "features_1", "features_2"]
        return {"task": "seizure", "model": name, "features": columns}, write_table(folder / "t.npz")

    return prepare


def pain(patch, folder, request):
    name = plug_model(patch, "pain", lambda job: network(nn.Sequential(nn.Flatten(), nn.Linear(1024, 2)), (0.0, 5.0)))
    return {"task": "pain", "model": name, "image_size": 32}, request.getfixturevalue("pain_sites")["site-3"]


def polyp(patch, folder, request):
    name = plug_model(patch, "polyp", lambda job: network(nn.Conv2d(3, 1, 1), (-5.0,)))
    return {"task": "polyp", "model": name, "image_size": 32}, request.getfixturevalue("polyp_sites")["site-1"]


def beats(patch, folder, request):
    name = plug_task(patch, FlippingBeats)
    return {"task": name}, write_sites(name, folder / "beats", 1)["site-1"]


def without_one_sample(record):
    return [record.divided((np.arange(record.samples) > 0).astype(int))[1]] if record.samples > 1 else []


@pytest.mark.parametrize(
    ("prepare", "unit"),
    [
        pytest.param(seizure(flips_with_the_batch), "record", id="seizure"),
        pytest.param(seizure(branches_too), "record", id="seizure, with a branch"),
        (pain, "record"),
        (polyp, "record"),
        (beats, "record"),
        (beats, "patient"),
    ],
)
def test_removing_one_unit_moves_the_scores_by_no_more_than_one(prepare, unit, monkeypatch, tmp_path, request):
    values, data = prepare(monkeypatch, tmp_path, request)
    job = parse_job(values | {"privacy": {"unit": unit, "noise": 0, "statistics_share": 0.2}})
    task, (site,) = get_task(job.task), make_sites(job, {"a": data}, tmp_path)
    # Past the site's admission, as if its probe had missed the tie.
    placement = find_placement(site_settings("a", site.home, job), site.home, job)
    work = split_data("a", site.home, job, placement, prepare_data("a", site.home, job, placement, lambda: None))
    weights, sums = get_weights(task.build_model(job)), []
    monkeypatch.setattr(type(task), "scores_from_rows", lambda task, total: sums.append(total) or {})
    first, *others = work.parts["train"][:12]
    if unit == "patient":
        neighbour = [record for record in others if record.patient != first.patient]
    else:
        neighbour = without_one_sample(first) + others
    for records in ([first, *others], neighbour):
        work.parts["test"] = records
        work_on("a", Request(run="run", job={}, seconds=600, score="test"), weights, work, lambda: None)
    assert 0.5 < np.linalg.norm(sums[0] - sums[1]) <= 1 + 1e-9


@pytest.mark.parametrize("task", ["seizure", "pain", "polyp"])
def test_a_built_in_network_scores_records_in_batches_of_one_size(task, request):
    job = tiny_job() if task == "polyp" else parse_job({"task": task} | ({"image_size": 32} if task == "pain" else {}))
    job = job.changed({"privacy": {"unit": "record", "epsilon": 1}} | ({"backbone": None} if task == "polyp" else {}))
    sites = request.getfixturevalue({"seizure": "eeg_sites"}.get(task, f"{task}_sites"))
    records = open_dataset(job, read_source(task, sites["site-1"]), "site").records[:5]
    model, sizes = get_task(task).build_model(job), set()
    layer = next(layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    layer.register_forward_pre_hook(lambda layer, inputs: sizes.add(len(inputs[0])))
    assert len(list(score_units_apart(records, job, model, "", lambda: None))) == 5
    assert sizes == {256 if task == "seizure" else 1}

import json
import shutil

import pytest

from fedward.core.errors import UserError
from fedward.core.messages import Failure, Request, pool
from fedward.site.gate import Gate
from fedward.site.home import Home
from fedward.site.scoring import score_records
from fedward.site.settings import read_site_settings
from fedward.site.site import Site
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights
from helpers import first, make_sites, read_data, tiny_job


def request(job=None, **fields):
    return Request(**{"run": "run", "job": (job or tiny_job()).model_dump(mode="json"), "seconds": 60} | fields)


def provisioned(folder, data=None):
    if data:
        folder.mkdir(exist_ok=True)
        (folder / "fedward.yaml").write_text(f"data:\n  Polyp: {data}\npolicy: {{allow_without_privacy: true}}")
    return Site("hospital", Home(folder / "fedward.yaml", folder / "state", simulated=False), "run")


def test_only_a_simulated_site_without_settings_makes_up_data(tmp_path):
    assert provisioned(tmp_path).answer(request()) == Failure(code="settings")
    summary = Site("site-1", Home(tmp_path / "fedward.yaml", tmp_path / "sim", True), "run").answer(request())
    assert summary.quick
    assert summary.synthetic
    (tmp_path / "fedward.yaml").write_text("threads: 1\n")
    with_settings = Site("site-1", Home(tmp_path / "fedward.yaml", tmp_path / "sim", True), "run")
    assert with_settings.answer(request()) == Failure(code="settings")


def test_an_errors_detail_stays_at_the_site(polyp_sites, tmp_path, caplog):
    data = shutil.copytree(polyp_sites["site-1"], tmp_path / "data")
    (data / "images" / "frame001.jpg").rename(data / "images" / "private-name.jpg")
    reply = provisioned(tmp_path, data).answer(request())
    assert reply == Failure(code="data")
    assert "private-name" in (tmp_path / "state" / "errors.log").read_text()
    assert "private-name" not in caplog.text + (tmp_path / "state" / "audit.jsonl").read_text()


def test_a_provisioned_site_splits_by_its_own_secret_and_its_first_fractions(polyp_sites, tmp_path):
    def tested(folder, seed):
        site = provisioned(folder, polyp_sites["site-1"])
        site.answer(request(tiny_job(seed=seed, test_fraction=0.15 + seed / 5)))
        return [record.keys for record in site.workload.parts["test"]]

    assert tested(tmp_path / "a", seed=0) == tested(tmp_path / "a", seed=1) != tested(tmp_path / "b", seed=0)
    assert (tmp_path / "a" / "state" / "split-secret").stat().st_mode & 0o077 == 0


def test_a_site_stops_at_its_deadline_and_audits_every_reply(polyp_sites, tmp_path):
    (site,) = make_sites(tiny_job(), first(polyp_sites, 1), tmp_path)
    weights = get_weights(get_task("polyp").build_model(tiny_job()))
    site.answer(request())
    site.answer(request(weights=weights, round=1, train=True))
    assert site.answer(request(weights=weights, round=2, train=True, seconds=0)) == Failure(code="deadline")
    lines = [json.loads(line) for line in (site.home.state / "audit.jsonl").read_text().splitlines()]
    assert [(line["round"], line["sent"]) for line in lines] == [(0, "summary"), (1, "result"), (2, "failure")]
    assert lines[1]["weight_bytes"] == sum(array.nbytes for array in weights.values())


def test_the_gate_passes_only_known_messages(tmp_path):
    with pytest.raises(TypeError, match="may not leave"):
        Gate(Home(tmp_path, tmp_path, True), "job").release(request(), {"patient": "007"})


def test_pooled_metrics_equal_those_of_the_pooled_data(polyp_sites):
    job, task = tiny_job(), get_task("polyp")
    model = task.build_model(job)
    model.head.bias.data.fill_(0.3)
    sites = [read_data("polyp", path, image_size=32).records[: 7 * n] for n, path in enumerate(polyp_sites.values(), 1)]
    apart = [score_records(records, job, model, None) for records in sites]
    together = score_records([record for records in sites for record in records], job, model, None)
    assert task.metrics(pool(apart), 0.5) == pytest.approx(task.metrics(together, 0.5), abs=1e-5)
    assert 0 < task.metrics(together, 0.5)["dice"] < 1


@pytest.mark.parametrize(
    ("text", "message"),
    [("dta: {}", "Did you mean 'data'"), ("data: {polyps: x}", "Did you mean 'polyp'"), ("- a", "key: value")],
)
def test_mistakes_in_site_settings_are_named(tmp_path, text, message):
    (tmp_path / "fedward.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_site_settings(tmp_path / "fedward.yaml")

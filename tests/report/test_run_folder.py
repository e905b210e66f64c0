import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedward.core.model_file import read_model
from fedward.site.datasets import simulated_sites
from fedward.study.engine import run_in_process
from helpers import read_metrics, tiny_job

ODD_NAME = "<b>$x$/.."


@pytest.fixture(scope="module")
def run(polyp_sites, tmp_path_factory):
    out, job = tmp_path_factory.mktemp("run"), tiny_job()
    run_in_process(job, simulated_sites(job, {"a": polyp_sites["site-1"], ODD_NAME: polyp_sites["site-2"]}), out)
    return out


def test_metrics_and_model_describe_the_run(run):
    metrics, (_, card) = read_metrics(run), read_model(run)
    assert metrics["status"] == card.status == "completed"
    assert metrics["best_round"] == card.round
    assert metrics["job"] == card.job == tiny_job().model_dump(mode="json")
    assert (metrics["synthetic_data"], card.synthetic_data, card.quick_settings) == (True, True, False)
    assert metrics["versions"]["nvflare"].startswith("2.9")
    assert metrics["test"]["pooled"]["samples"] == sum(site["test"] for site in metrics["samples"].values())
    assert card.preprocessing["resize"] == [32, 32]


def test_tensorboard_has_the_pooled_and_each_sites_curves(run):
    validation = [record["validation"] for record in read_metrics(run)["rounds"]]
    expected = {"pooled": [v["pooled"] for v in validation], "sites/a": [v["sites"]["a"] for v in validation]}
    for folder, metrics in expected.items():
        points = EventAccumulator(str(run / "tensorboard" / folder)).Reload().Scalars("validation/dice")
        assert [point.step for point in points] == [1, 2]
        assert [point.value for point in points] == pytest.approx([scores["dice"] for scores in metrics])
    assert len(list(run.glob("tensorboard/sites/*/events*"))) == 2


def test_the_report_has_curves_and_results_and_names_stay_text(run):
    page = (run / "report.html").read_text()
    assert page.count("<svg") == 4
    assert f"{read_metrics(run)['test']['sites']['a']['dice']:.3f}" in page
    assert "synthetic data" in page
    assert ODD_NAME not in page
    assert page.count("&lt;b&gt;$x$/..") == 7

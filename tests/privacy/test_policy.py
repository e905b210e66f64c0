import json
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedward.core.errors import RunFailed
from fedward.core.messages import Failure
from fedward.core.model_file import read_model
from fedward.flare.jobs import default_job
from fedward.privacy.accounting import Charge
from fedward.privacy.ledger import Ledger
from fedward.privacy.policy import Policy
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights
from helpers import assert_same_weights, first, read_metrics, run_loop, table_job, tiny_job, write_table
from hospitals import BUDGET, OPEN, PRIVATE, federate, hospital, request, spent, training

pytestmark = pytest.mark.usefixtures("unpadded")


@pytest.mark.parametrize(
    ("policy", "privacy", "code"),
    [
        (BUDGET, None, "needs_privacy"),
        (BUDGET, PRIVATE | {"unit": "record"}, "needs_privacy"),
        (BUDGET, PRIVATE | {"epsilon": 5}, "budget"),
        (BUDGET, {"noise": 0}, "budget"),
        (BUDGET, PRIVATE | {"delta": 0.5}, "budget"),
        (OPEN | {"tasks": ["Polyp"]}, None, "task"),
        (OPEN | {"min_patients": 31}, None, "few_patients"),
        (OPEN | {"min_patients": 31}, PRIVATE, "few_patients"),
        (OPEN | {"min_patients": 31}, {"unit": "site", "noise": 0}, "few_patients"),
        (OPEN, {"unit": "record", "noise": 0, "sample_rate": 0.003}, "weak_privacy"),
        ({"unit": "patient"}, PRIVATE, "settings"),
        (BUDGET | OPEN, None, "settings"),
    ],
)
def test_the_policy_refuses_before_anything_is_spent(policy, privacy, code, tmp_path):
    assert hospital(tmp_path, policy).answer(request(table_job(privacy))) == Failure(code=code)
    assert spent(tmp_path) == 0


def test_skipping_the_summary_does_not_skip_the_policy(tmp_path):
    for privacy, code in ((None, "needs_privacy"), ({"noise": 0.01}, "budget")):
        assert hospital(tmp_path, BUDGET).answer(training(table_job(privacy), 1)) == Failure(code=code)


def test_privacy_and_bundled_code_do_not_go_together(tmp_path):
    assert hospital(tmp_path, BUDGET, accepts_code=True).answer(request(table_job(PRIVATE))).code == "accepts_code"


def test_without_patient_ids_a_site_cannot_claim_patient(polyp_sites, tmp_path):
    site = hospital(tmp_path, data={"polyp": str(polyp_sites["site-2"])})
    assert site.answer(request(tiny_job(privacy=PRIVATE))) == Failure(code="no_ids")


def test_the_ledger_adds_up_over_jobs_and_follows_the_name_not_the_path(tmp_path):
    history = federate(table_job(PRIVATE), hospital(tmp_path, BUDGET), tmp_path / "one")
    assert 2.97 < history.privacy["sites"]["hospital"]["epsilon"] == spent(tmp_path) <= 3
    write_table(tmp_path / "moved.npz", seed=1)
    with pytest.raises(RunFailed, match="more than its remaining privacy budget"):
        federate(table_job(PRIVATE), hospital(tmp_path, BUDGET, {"seizure": "moved.npz"}), tmp_path / "two")
    federate(table_job(PRIVATE | {"epsilon": 1}), hospital(tmp_path, BUDGET), tmp_path / "three")
    assert 3.1 < spent(tmp_path) < 4


def test_a_repeated_request_gets_the_stored_result_free(tmp_path):
    job = table_job(PRIVATE)
    for asked in (request(job), training(job, 1)):
        reply, cost = hospital(tmp_path, BUDGET).answer(asked), spent(tmp_path)
        again = hospital(tmp_path, BUDGET).answer(asked.model_copy(update={"seconds": 77}))
        assert (again.model_dump(), spent(tmp_path)) == (reply.model_dump(), cost)
    assert_same_weights(again.weights, reply.weights)
    hospital(tmp_path, BUDGET).answer(training(job, 2))
    assert spent(tmp_path) > cost


def test_a_resumed_run_is_admitted_on_its_unspent_steps(tmp_path):
    job, exact = table_job(PRIVATE), {"unit": "patient", "epsilon": 3}
    for asked in (request(job), training(job, 1), training(job, 2)):
        assert hospital(tmp_path, exact).answer(asked).kind != "failure"
    assert hospital(tmp_path, exact).answer(request(job)).kind == "summary"
    charges = Ledger(tmp_path / "state", "seizure").reserved()["run"]
    assert {charge.purpose: charge.steps for charge in charges} == {
        "training": 2,
        "summary": 0,
        "validation": 2,
        "test": 1,
    }
    assert hospital(tmp_path, exact).answer(request(job, "another")) == Failure(code="budget")


def test_a_site_killed_between_charging_and_sending_is_not_undercharged(tmp_path):
    job = table_job(PRIVATE)
    hospital(tmp_path, BUDGET)
    script = """
import os, pathlib, signal, sys
from fedward.core.messages import Request
from fedward.site import home, site, stored_replies
stored_replies.StoredReplies.put = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
folder = pathlib.Path(sys.argv[1])
site.Site("hospital", home.Home(folder / "fedward.yaml", folder / "state", False), "job").answer(
    Request.model_validate_json(sys.argv[2]))
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path, request(job).model_dump_json()])
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "state" / "audit.jsonl").exists(), "nothing had left"
    assert [charge.steps for charge in Ledger(tmp_path / "state", "seizure").charges()] == [1]
    assert hospital(tmp_path, BUDGET).answer(request(job)).samples is None, "and it gets no second draw"
    assert [charge.steps for charge in Ledger(tmp_path / "state", "seizure").charges()] == [1]


def test_a_damaged_ledger_stops_every_job(tmp_path):
    hospital(tmp_path).answer(request(table_job(PRIVATE)))
    (tmp_path / "state" / "ledgers" / "seizure.json").write_text("{}")
    for job in (table_job(PRIVATE), table_job()):
        assert hospital(tmp_path).answer(request(job)) == Failure(code="ledger")


def test_a_score_that_covers_too_few_patients_is_withheld(polyp_sites, tmp_path):
    job = table_job(features=["features_0", "features_1", "features_2"])
    asked = training(job, 1).model_copy(update={"train": False, "score": "test"})
    for patients, released in ((9, True), (8, False)):
        write_table(tmp_path / str(patients) / "t.npz", patients, rows=60)
        assert hospital(tmp_path / str(patients)).answer(asked).scores["samples"].any() == released
    site = hospital(tmp_path, OPEN | {"min_patients": 12}, {"polyp": str(polyp_sites["site-1"])})
    weights = get_weights(get_task("polyp").build_model(tiny_job()))
    samples = site.answer(request(tiny_job(), weights=weights, score="validation")).scores["samples"]
    assert samples[-1] == samples.sum() >= 12, "all images count, and none by its size"


def test_min_patients_empties_no_side_of_a_private_split(tmp_path):
    site = hospital(tmp_path, BUDGET | {"min_patients": 30})
    assert site.answer(request(table_job(PRIVATE))).kind == "summary"
    assert sum(map(len, site.workload.parts.values())) == 30


def test_epsilon_is_in_the_log_tensorboard_report_and_model(tmp_path, caplog):
    caplog.set_level("INFO", "fedward")
    tables = {name: write_table(tmp_path / f"{name}.npz", 400, seed=seed) for seed, name in enumerate("ab")}
    bounds = {f"features_{index}": [-5, 5] for index in range(3)}
    run_loop(
        table_job(PRIVATE | {"epsilon": 8}, rounds=6, strategy="fedadagrad", feature_bounds=bounds), tables, tmp_path
    )
    metrics, run = read_metrics(tmp_path / "run"), tmp_path / "run"
    assert metrics["privacy"] == read_model(run)[1].privacy
    assert metrics["privacy"]["sites"]["b"]["epsilon"] == pytest.approx(8, abs=0.01)
    points = EventAccumulator(str(run / "tensorboard" / "sites" / "b")).Reload().Scalars("privacy/epsilon")
    assert [point.value for point in points] == sorted({point.value for point in points})
    assert points[-1].value == pytest.approx(metrics["privacy"]["epsilon"])
    for text in (caplog.text, (run / "report.html").read_text()):
        assert "Privacy spent for each patient, as ε at δ = 1e-05: a 7.99" in text.replace("8.000", "7.99")
    assert "Patients, about" in (run / "report.html").read_text(), "a private count is of units, not of windows"
    assert [bool(record["validation"]) for record in metrics["rounds"]] == [False, False, True] * 2
    assert metrics["test"]["pooled"]["auroc"] > 0.6


@pytest.mark.parametrize(
    ("task", "unit", "strategy"),
    [
        ("polyp", "record", "fedyogi"),
        ("polyp", "site", "fedprox"),
        ("seizure", "record", "fedadam"),
        ("seizure", "patient", "fedprox"),
        ("pain", "record", "fedadagrad"),
        ("pain", "patient", "fedavg"),
        ("pain", "site", "fedyogi"),
    ],
)
def test_every_task_runs_privately(task, unit, strategy, request, tmp_path):
    sites = request.getfixturevalue({"seizure": "eeg_sites"}.get(task, f"{task}_sites"))
    small = {"backbone": "test_convnext", "image_size": 32, "pretrained": False} if task == "polyp" else {}
    privacy = {"privacy.unit": unit, "privacy.noise": 1, "privacy.steps": 1, "privacy.sample_rate": 0.2}
    history = run_loop(
        default_job(task, strategy, True).changed({"rounds": 2} | small | privacy), first(sites, 2), tmp_path
    ).history
    assert [record.sites for record in history.rounds] == [["site-1", "site-2"]] * 2
    assert history.privacy["epsilon"] == pytest.approx(history.privacy["planned_epsilon"])
    assert (history.test is None) == (unit == "site")


def test_status_shows_what_was_spent_and_on_what(fedward, tmp_path):
    (tmp_path / "startup").mkdir()
    (tmp_path / "startup" / "fed_client.json").write_text("{}")
    (tmp_path / "local").mkdir()
    (tmp_path / "local" / "fedward.yaml").write_text("policy: {unit: patient, epsilon: 9}")
    (tmp_path / "fedward").mkdir()
    Ledger(tmp_path / "fedward", "ward").charge("run-a", [Charge("training", "patient", 1, 0.01, 1000)], Policy())
    ward = json.loads(fedward("privacy", "status", tmp_path, "--json")[1])["data_sets"]["ward"]
    assert (round(ward["epsilon"]["patient"], 3), ward["epsilon"]["site"], ward["runs"][0]["run"]) == (
        2.101,
        None,
        "run-a",
    )
    Ledger(tmp_path / "fedward", "ward").reserve("run-b", "job", [Charge("test", "patient", 5)], Policy(), False)
    output = fedward("privacy", "status", tmp_path)[1]
    assert ("patient 2.102, site unbounded" in output, "the rest of run-b: ε 0.79" in output) == (True, True)

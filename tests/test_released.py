"""What each release stored, from synthetic data, still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from fedward import api
from fedward.core.errors import UserError
from fedward.core.messages import Test as Scored
from fedward.core.model_file import read_model
from fedward.core.tensor_files import read_tensors, write_tensors
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import Ledger
from fedward.report.run_folder import RunFolder
from fedward.server.loop import RoundLoop
from fedward.server.state import Checkpoint
from fedward.site.local_layers import with_own_layers
from fedward.site.patient_scores import PatientScores
from fedward.site.splits import split_records
from fedward.study.outcomes import Outcome
from fedward.tasks import get_task, parse_job
from fedward.tasks.data import Record
from fedward.tasks.weights import get_weights
from helpers import (
    Tampered,
    assert_same_weights,
    first,
    last_weights,
    make_sites,
    run_loop,
    table_job,
    tiny_job,
    write_table,
)
from hospitals import BUDGET, OPEN, federate, hospital, request, sides_of, spent

RELEASED = Path(__file__).parent / "released" / "0.1.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
SECOND = RELEASED.with_name("0.2.0")
EXPECTED_OF_SECOND = json.loads((SECOND / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


def test_a_model_scores_as_it_did_and_its_report_can_be_written(stored, fedward):
    scores = api.load_model(stored / "run").evaluate(write_table(stored / "a.npz"))
    assert scores == pytest.approx(EXPECTED["scores"], abs=1e-4)
    assert fedward("report", stored / "run")[0] == 0


def test_a_polyp_model_keeps_its_network_and_is_not_mirrored(stored):
    weights = get_weights(get_task("polyp").build_model(tiny_job(model="convnext", decoder_width=8)))
    write_tensors(stored / "polyp.safetensors", weights, (stored / "polyp-card.json").read_text())
    job = api.load_model(stored / "polyp.safetensors").job
    assert (job.model, job.flips, job.distort) == ("convnext", False, False)


def test_a_checkpoint_resumes(stored):
    job, data = table_job(rounds=4), {"a": write_table(stored / "a.npz")}
    resumed = run_loop(job, data, stored / "second", checkpoint=Checkpoint(stored / "checkpoint.safetensors", job))
    assert (resumed.history.resumed_after, resumed.history.status) == ([2], "completed")
    np.testing.assert_allclose(last_weights(resumed)["layers.6.weight"], EXPECTED["last_layer"], atol=1e-3)
    assert read_model(stored / "second" / "run")[1].format == 2


def test_a_ledger_and_a_split_hold(stored):
    assert epsilon(Ledger(stored, "seizure").charges(), "patient", 1e-5) == pytest.approx(EXPECTED["epsilon"])
    parts = split_records([Record(None, 1, str(n)) for n in range(40)], b"secret", 0.15, 0.15, stored / "splits", 3)
    assert {side: [r.patient for r in own if int(r.patient) < 9] for side, own in parts.items()} == EXPECTED["sides"]


POLYP_OF_0_1 = {"task": "polyp", "strategy": "fedadam", "backbone": "test_convnext", "pretrained": False}
POLYP_OF_0_1 |= {"image_size": 32, "decoder_width": 8, "rounds": 3, "precision": "fp32"}
UPGRADE_STEP = {"model": "convnext", "scales": [0.75, 1, 1.25], "distort": False, "flips": False}


@pytest.mark.parametrize("added", [{}, UPGRADE_STEP, UPGRADE_STEP | {"beta1": 0.9}, {"server_lr": 0.06}])
def test_a_polyp_checkpoint_goes_on_as_it_began(added, stored, polyp_sites):
    began = parse_job(POLYP_OF_0_1 | UPGRADE_STEP | {"beta1": 0.9})
    model = get_task("polyp").build_model(began)
    tensors = {f"model/{name}": array for name, array in get_weights(model).items()}
    for part, value in (("moment0", 0), ("moment1", 1e-4)):
        tensors |= {f"{part}/{name}": np.full(x.shape, value, np.float32) for name, x in model.named_parameters()}
    path, job = stored / "polyp.safetensors", parse_job(POLYP_OF_0_1 | added)
    write_tensors(path, tensors, (stored / "polyp-checkpoint.json").read_text())
    with pytest.raises(UserError, match="another beta1"):
        Checkpoint(path, job.changed({"beta1": 0.5})).load()
    history = run_loop(job, first(polyp_sites, 1), stored, checkpoint=Checkpoint(path, job)).history
    assert (history.status, history.resumed_after) == ("completed", [1])
    assert history.job == began.model_dump(mode="json") | {"server_lr": 0.06, "quick": history.job["quick"]}


@pytest.fixture
def second(tmp_path):
    return shutil.copytree(SECOND, tmp_path / "second")


def site_of_second(folder, state, policy):
    (folder / state).rename(folder / "state")
    return hospital(folder, policy, name="a")


def test_a_model_of_0_2_scores_as_it_did_and_its_report_can_be_written(second, fedward):
    scores = api.load_model(second / "run").evaluate(write_table(second / "a.npz"))
    assert scores == pytest.approx(EXPECTED_OF_SECOND["scores"], abs=1e-4)
    assert fedward("report", second / "run")[0] == 0


def test_a_run_of_0_2_resumes_on_its_split_and_its_scores_serve_as_a_baseline(second):
    site, job = site_of_second(second, "plain-site", OPEN), table_job(rounds=4, strategy="fedadam")
    federation, checkpoint = Tampered([site], lambda site, request, reply: reply), second / "checkpoint.safetensors"
    loop = RoundLoop(job, federation, RunFolder(second / "resumed"), None, Checkpoint(checkpoint, job))
    assert (loop.run().resumed_after, sides_of(site)) == ([2], EXPECTED_OF_SECOND["sides"])
    np.testing.assert_allclose(last_weights(loop)["layers.6.weight"], EXPECTED_OF_SECOND["last_layer"], atol=1e-3)
    totals = site.answer(request(job, tests={"baseline": Scored(run=EXPECTED_OF_SECOND["run"])})).totals
    assert totals["baseline"]["samples"].sum() == EXPECTED_OF_SECOND["test"]["samples"]


def test_a_private_run_of_0_2_resumes_within_its_budget_and_on_its_split(second, unpadded):
    site, job = site_of_second(second, "private-site", BUDGET | {"epsilon": 3}), table_job({"epsilon": 3}, rounds=4)
    assert spent(second) == pytest.approx(EXPECTED_OF_SECOND["epsilon"])
    history = federate(
        job, site, second / "run2", checkpoint=Checkpoint(second / "private-checkpoint.safetensors", job)
    )
    assert (history.resumed_after, len(history.rounds), bool(history.test)) == ([2], 4, True)
    assert (2.97 < spent(second) <= 3, sides_of(site)) == (True, EXPECTED_OF_SECOND["private_sides"])
    opened = hospital(second, OPEN | {"min_patients": 6})
    opened.answer(request(table_job(), "plain"))
    assert sides_of(opened)["train"] == EXPECTED_OF_SECOND["private_sides"]["train"]


def test_a_study_of_0_2_opens_and_its_job_has_the_keys_that_name_its_cells(second, fedward):
    assert fedward("report", second / "study")[0] == 0
    (cell,) = (second / "study" / "cells").iterdir()
    assert Outcome.model_validate_json((cell / "outcome.json").read_bytes()).status == "completed"
    assert PatientScores.load(get_task("seizure"), cell / "test.safetensors").metrics["auroc"] > 0.5
    winner = yaml.safe_load((second / "study/winner/app/config/job.yaml").read_text())
    assert parse_job(winner).model_dump(mode="json") == winner


def test_a_sites_layers_of_0_2_open(second, polyp_sites):
    job = tiny_job(local_norm=True, model="convnext", decoder_width=8, rounds=1)
    (site,) = make_sites(job, first(polyp_sites, 1), second)
    site.answer(request(job))
    (stored,) = shutil.copytree(second / "layers", site.home.state / "layers").glob("*/1.safetensors")
    layers = with_own_layers(site.workload, request(job, EXPECTED_OF_SECOND["layers_run"], round=2), {})
    assert_same_weights(layers, read_tensors(stored)[0])
    assert layers.keys() <= get_task("polyp").build_model(job).state_dict().keys()

"""What fedward 0.1.0 stored, from synthetic data, still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fedward import api
from fedward.core.model_file import read_model
from fedward.core.tensor_files import write_tensors
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import Ledger
from fedward.server.state import Checkpoint
from fedward.site.splits import split_records
from fedward.tasks import get_task
from fedward.tasks.data import Record
from fedward.tasks.weights import get_weights
from helpers import last_weights, run_loop, table_job, tiny_job, write_table

RELEASED = Path(__file__).parent / "released" / "0.1.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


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

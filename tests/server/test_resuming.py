"""The same `simulate` again resumes a run."""

import pytest

from fedward import api
from fedward.core.errors import UserError
from fedward.core.model_file import read_model
from fedward.report.run_folder import RunFolder
from fedward.server.state import Checkpoint
from helpers import TINY_POLYP, assert_same_weights, first, read_metrics, write_table

SETTINGS = {"rounds": 6, "precision": "fp32"}


@pytest.fixture
def interrupted(monkeypatch):
    """Runs a simulation as far as Ctrl-C, once round 3 is scored."""

    def run(*arguments):
        def round_scored(self, history, record):
            if record.round == 3:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(RunFolder, "round_scored", round_scored)
            patch.setattr(Checkpoint, "is_due", True, raising=False)
            with pytest.raises(KeyboardInterrupt):
                simulate(*arguments)

    return run


def simulate(job, sites, out, settings):
    return api.simulate(job, sites, out, settings, engine="local", threads=1)


@pytest.fixture
def tables(tmp_path):
    return {name: write_table(tmp_path / f"{name}.npz", seed=seed) for seed, name in enumerate("ab")}


def test_an_interrupted_simulation_resumes_to_an_unbroken_ones_weights(interrupted, tables, tmp_path):
    interrupted("seizure-fedyogi", tables, tmp_path / "run", SETTINGS)
    assert read_metrics(tmp_path / "run")["error"] == "It was interrupted."
    resumed = simulate("seizure-fedyogi", tables, tmp_path / "run", SETTINGS)
    unbroken = simulate("seizure-fedyogi", tables, tmp_path / "unbroken", SETTINGS)
    assert (resumed.resumed_after, resumed.error, resumed.test) == ([3], None, unbroken.test)
    assert_same_weights(read_model(tmp_path / "run")[0], read_model(tmp_path / "unbroken")[0])
    assert {path.name for path in (tmp_path / "run").iterdir()} == {p.name for p in (tmp_path / "unbroken").iterdir()}
    with pytest.raises(UserError, match="already exists"):
        simulate("seizure-fedyogi", tables, tmp_path / "run", SETTINGS)


def test_the_sites_own_layers_outlast_an_interruption(interrupted, polyp_sites, tmp_path):
    settings, sites = TINY_POLYP | {"rounds": 4, "local_norm": True}, first(polyp_sites, 1)
    interrupted("polyp-fedavg", sites, tmp_path / "run", settings)
    for name in ("run", "unbroken"):
        simulate("polyp-fedavg", sites, tmp_path / name, settings)
    assert_same_weights(*(read_model(tmp_path / name / "sites/site-1.safetensors")[0] for name in ("run", "unbroken")))


def test_a_resumed_private_simulation_counts_what_it_spent_before(interrupted, tables, tmp_path):
    interrupted("seizure-fedavg-dp", tables, tmp_path / "run", SETTINGS)
    history = simulate("seizure-fedavg-dp", tables, tmp_path / "run", SETTINGS)
    assert (history.resumed_after, history.stopped) == ([3], None)
    assert history.privacy["epsilon"] == pytest.approx(history.privacy["planned_epsilon"])


def test_another_job_or_other_data_does_not_take_an_unfinished_runs_folder(interrupted, tables, tmp_path):
    interrupted("seizure-fedavg", tables, tmp_path / "run", SETTINGS)
    with pytest.raises(UserError, match="another lr"):
        simulate("seizure-fedavg", tables, tmp_path / "run", SETTINGS | {"lr": 0.5})
    with pytest.raises(UserError, match="another set of sites or data"):
        simulate("seizure-fedavg", tables | {"a": tables["b"]}, tmp_path / "run", SETTINGS)
    assert simulate("seizure-fedavg", tables, tmp_path / "run", SETTINGS | {"deadline": 99}).resumed_after == [3]

import csv
import json

import numpy as np
import pytest

from fedward import api
from fedward.core.errors import UserError
from fedward.flare.jobs import find_job
from fedward.study import workers
from fedward.study.cells import list_cells
from fedward.study.outcomes import Outcome
from fedward.study.pruning import Pruned, Pruner
from fedward.study.spec import read_spec
from helpers import ROOT, write_table

BASE = {"task": "seizure", "settings": {"rounds": 4, "local_epochs": 3, "precision": "fp32"}}


@pytest.fixture
def tables(tmp_path):
    return {name: write_table(tmp_path / f"{name}.npz", seed=seed, shift=1) for seed, name in enumerate("ab")}


@pytest.fixture
def ran(monkeypatch):
    """The cells that run. One that is `stop_at` in line is interrupted."""

    class Cells(list):
        stop_at = None

    cells, real = Cells(), workers.run_cell

    def run_cell(bench, cell, *rest):
        if len(cells) == cells.stop_at:
            raise KeyboardInterrupt
        cells.append(cell)
        return real(bench, cell, *rest)

    monkeypatch.setattr(workers, "run_cell", run_cell)
    return cells


def test_an_interrupted_study_resumes_and_no_finished_cell_runs_again(tables, tmp_path, ran):
    spec = BASE | {"strategies": ["fedavg", "fedprox"], "seeds": [0, 1]}
    whole = api.study(spec, tables, tmp_path / "whole", workers=1)
    assert len(ran) == api.forecast(spec, tables).cells == 10
    ran.clear()
    ran.stop_at = 4
    with pytest.raises(KeyboardInterrupt):
        api.study(spec, tables, tmp_path / "cut", workers=1)
    assert api.forecast(spec, tables, tmp_path / "cut").to_run == 6
    ran.stop_at = None
    resumed = api.study(spec, tables, tmp_path / "cut", workers=1)
    assert len(ran) == len({cell.name for cell in ran}) == 10
    assert resumed.settings[0].rows == whole.settings[0].rows
    (tmp_path / "cut" / "winner" / "notes.txt").write_text("mine")
    api.study(spec | {"title": "Renamed", "strategies": ["fedyogi", "fedavg"]}, tables, tmp_path / "cut", workers=1)
    assert {cell.job.strategy for cell in ran[10:]} == {"fedyogi"}
    assert (tmp_path / "cut" / "winner.earlier-1" / "notes.txt").read_text() == "mine"
    write_table(tables["a"], seed=9)
    assert api.forecast(spec, tables, tmp_path / "cut").to_run == 10


def test_workers_give_what_one_process_does(tables, tmp_path):
    alone, together = (api.study(BASE, tables, tmp_path / str(count), workers=count) for count in (1, 2))
    for ours, theirs in zip(alone.settings[0].rows, together.settings[0].rows, strict=True):
        assert ours.arms["federated"]["auroc"].value == pytest.approx(theirs.arms["federated"]["auroc"].value, abs=2e-3)


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_cell_whose_scores_are_not_finite_is_recorded_as_diverged(rounds, tables, tmp_path):
    settings = {"rounds": rounds, "local_epochs": 1, "optimizer": "sgd", "precision": "fp32"}
    spec = {"task": "seizure", "arms": ["federated"], "settings": settings, "grid": {"lr": [1e20, 0.1]}}
    cells = api.study(spec, tables, tmp_path / "study", workers=1).cells
    assert [(cell.status, cell.chosen) for cell in cells] == [("diverged", False), ("completed", True)]


def test_a_diverged_cell_is_recorded_and_validation_picks_the_winner(tables, tmp_path):
    grid = {"lr": [1e-5, 0.3, 1e30], "mu": [0.1, 1]}
    spec = BASE | {"arms": ["federated"], "settings": BASE["settings"] | {"optimizer": "sgd"}, "grid": grid}
    findings = api.study(spec, tables, tmp_path / "out", workers=1)
    assert [(cell.point, cell.status, cell.chosen) for cell in findings.cells] == [
        ({"lr": 1e-5}, "completed", False),
        ({"lr": 0.3}, "completed", True),
        ({"lr": 1e30}, "diverged", False),
    ]
    assert find_job(tmp_path / "out" / "winner")[0].lr == 0.3
    curve = json.loads((tmp_path / "out" / "cells" / findings.cells[1].name / "outcome.json").read_text())["curve"]
    assert findings.cells[1].validation == curve["4"]["auroc"]


def test_pruning_ends_most_cells_early_and_repeats_only_the_winner(tables, tmp_path):
    grid = {"lr": np.geomspace(1e-6, 0.02, 12).tolist()}
    spec = BASE | {"arms": "federated", "grid": grid, "settings": {"rounds": 16, "local_epochs": 1}, "seeds": [0, 1]}
    cells = api.study(spec | {"search": "prune", "search_by": "loss"}, tables, tmp_path / "out", workers=1).cells
    assert sum(cell.rounds for cell in cells if cell.seed == 0) < 12 * 16 / 2
    (repeated,) = (cell for cell in cells if cell.seed == 1)
    assert (repeated.chosen, repeated.point["lr"] > 1e-3) == (True, True)


def test_a_local_arm_that_lacks_a_sites_test_patients_is_not_compared(tmp_path):
    data, spec = {"a": write_table(tmp_path / "a.npz", 10, 40)}, BASE | {"partition": "patients", "sites": 9}
    pooled = api.study(spec, data, tmp_path / "out", workers=1).settings[0].rows[0]
    assert (set(pooled.arms), set(pooled.differences)) == ({"central", "federated"}, {"central"})


def test_a_cell_goes_on_only_in_the_best_quarter():
    rivals = [Outcome(status="pruned", rounds=1, curve={1: {"auroc": n / 10}}) for n in range(8, 0, -1)]
    Pruner(16, "auroc", rivals).check({1: {"auroc": 0.75}}, 1)
    with pytest.raises(Pruned):
        Pruner(16, "auroc", rivals).check({1: {"auroc": 0.55}}, 1)


def test_the_leaking_split_flatters_and_says_so(tmp_path):
    findings = api.study(ROOT / "studies" / "seizure-leakage.yaml", {}, tmp_path / "out", quick=True, workers=1)
    by_patient, leaking = (setting.rows[0].arms["central"]["auroc"] for setting in findings.settings)
    assert leaking.low > by_patient.high
    assert "leaks" in findings.settings[1].label
    assert "leaks" not in findings.winners["winner"]


def test_one_patient_sites_and_an_external_set_with_and_without_privacy(tables, tmp_path):
    privacy = {"none": None, "strict": {"unit": "site", "epsilon": 1}}
    spec = BASE | {"partition": "one_patient", "external": "b", "privacy": privacy, "data_fraction": 0.5}
    plain, private = api.study(spec, tables, tmp_path / "out", workers=1).settings
    assert (plain.sites, plain.epsilon, plain.rows[-1].site) == (10, None, "External: b")
    assert 0.9 < private.epsilon <= 1
    assert {row.arms["local"]["auroc"].patients for row in plain.rows[:-1] if "local" in row.arms} == {3}
    assert plain.rows[-1].arms["federated"]["auroc"].patients == 30
    assert plain.rows[-1].arms["central"] == private.rows[-1].arms["central"]
    assert find_job(tmp_path / "out" / "winner-2")[0].privacy.epsilon == 1


@pytest.mark.parametrize("preset", ["polyp-small", "seizure", "pain-two-databases"])
def test_a_quick_variant_of_each_task_runs(preset, fedward, tmp_path):
    status, output, _ = fedward(
        "study", ROOT / "studies" / f"{preset}.yaml", "--quick", "--workers", 1, "--out", tmp_path
    )
    assert (status, "synthetic data" in output) == (0, True)
    with (tmp_path / "cells.csv").open() as file:
        assert {row["status"] for row in csv.DictReader(file)} == {"completed"}
    with (tmp_path / "results.csv").open() as file:
        gains = [row for row in csv.DictReader(file) if "minus" in row["arm"] and row["low"]]
    assert gains
    assert all((row["verdict"] == "better") == (float(row["low"]) > 0) for row in gains)


@pytest.mark.parametrize("file", sorted((ROOT / "studies").glob("*.yaml")), ids=lambda file: file.stem)
@pytest.mark.parametrize("quick", [False, True])
def test_every_presets_cells_are_valid_jobs(file, quick):
    cells = list_cells(read_spec(file, quick, {})[0], "", lambda layout, fold: ["a"])
    assert len({cell.name for cell in cells}) == len(cells) > 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fold": 2}, "Did you mean 'folds'"),
        ({"grid": {"learning_rate": [1]}}, "grid: unknown key 'learning_rate'"),
        ({"settings": {"seed": 1}}, "Use its own key 'seeds'"),
        ({"where": {"fedadm": {}}}, "Did you mean 'fedadam'"),
        ({"external": "c"}, "'c' is not given"),
        ({"sites": 1}, "2 data sets do not fit 1 sites"),
        ({"search_by": "dice"}, "no metric 'dice'"),
        ({"grid": {key: list(range(1, 99)) for key in ("lr", "rounds", "local_epochs")}}, "limit is 100,000"),
    ],
)
def test_a_mistake_is_named_before_any_training(keys, message, tables, tmp_path):
    with pytest.raises(UserError, match=message):
        api.study(BASE | keys, tables, tmp_path / "out")
    assert not (tmp_path / "out").exists()

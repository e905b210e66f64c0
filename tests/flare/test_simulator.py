import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from nvflare.recipe import SimEnv

from fedward.core.errors import RunFailed
from fedward.core.model_file import read_model
from fedward.flare import jobs, simulator
from fedward.flare.recipe import FedwardRecipe
from fedward.server.inbox import is_large
from fedward.site.datasets import simulated_sites
from fedward.site.settings import write_site_settings
from fedward.study.engine import run_in_process
from helpers import ROOT, assert_same_weights, first, nvflare_simulator, read_metrics, table_job, tiny_job, write_table

pytestmark = pytest.mark.federation
RESULTS = Path("server", "simulate_job")


def without_times(metrics):
    rounds = [record | {"seconds": 0} for record in metrics["rounds"]]
    return metrics | {"seconds": 0, "peak_memory": 0, "run": "", "rounds": rounds}


def with_classes(monkeypatch, file, **classes):
    def write_job(job, folder, weights):
        jobs.write_job(job, folder, weights)
        shutil.copy(Path(__file__).with_name(file), folder / "app" / "custom")

    for name, path in classes.items():
        monkeypatch.setattr(jobs, name, path)
    monkeypatch.setattr(simulator, "write_job", write_job)


@pytest.fixture
def faulty_sites(monkeypatch):
    with_classes(monkeypatch, "faulty_executor.py", EXECUTOR="faulty_executor.FaultyExecutor")


def test_a_job_folder_runs_as_it_is_and_says_that_it_was_quick(tmp_path):
    done = nvflare_simulator(ROOT / "jobs" / "polyp-fedyogi", tmp_path, "-n", 2, "-t", 2)
    metrics, (_, card) = read_metrics(tmp_path / RESULTS), read_model(tmp_path / RESULTS)
    assert (done.returncode, metrics["status"], metrics["job"]["strategy"]) == (0, "completed", "fedyogi")
    assert "quick run on synthetic data, with no pretrained weights" in done.stdout
    assert (metrics["synthetic_data"], metrics["quick_settings"], metrics["job"]["pretrained"]) == (True, True, False)
    assert (card.synthetic_data, card.quick_settings, card.job["pretrained"]) == (True, True, False)
    assert metrics["test"]["pooled"]["dice"] > 0.5


def test_engines_and_simulator_threads_give_the_same_run(polyp_sites, tmp_path):
    job = tiny_job(strategy="fedadam", model="caranet", backbone="resnet10t")
    settings = simulated_sites(job, first(polyp_sites, 2), threads=1)
    run_in_process(job, settings, tmp_path / "local")
    simulator.run_in_simulator(job, settings, tmp_path / "two threads")
    jobs.write_job(job, tmp_path / "job")
    write_site_settings(tmp_path / "one" / "local" / "fedward.yaml", settings)
    assert nvflare_simulator(tmp_path / "job", tmp_path / "one", "-n", 2, "-t", 1).returncode == 0
    weights = read_model(tmp_path / "local")[0]
    assert is_large(weights), "this test also covers the streamed path"
    for other in (tmp_path / "two threads", tmp_path / "one" / RESULTS):
        assert_same_weights(read_model(other)[0], weights)
        assert without_times(read_metrics(other)) == without_times(read_metrics(tmp_path / "local"))


def test_the_recipe_runs_in_simenv(polyp_sites, tmp_path):
    sites = {"north": polyp_sites["site-1"], "south": polyp_sites["site-2"]}
    recipe = FedwardRecipe("polyp-fedprox", sites, backbone="test_convnext", pretrained=False, image_size=32, rounds=1)
    workspace = recipe.execute(SimEnv(clients=list(sites), workspace_root=str(tmp_path))).get_result()
    metrics = read_metrics(Path(workspace, RESULTS))
    assert (metrics["status"], metrics["quick_settings"], list(metrics["test"]["sites"])) == (
        "completed",
        False,
        ["north", "south"],
    )


def test_bad_and_slow_sites_are_dropped_and_the_run_goes_on(faulty_sites, tmp_path):
    job = table_job(rounds=2, quorum=1, deadline=20)
    data = {name: write_table(tmp_path / f"{name}.npz") for name in ("good", "nan", "nonsense", "slow", "newer")}
    history = simulator.run_in_simulator(job, simulated_sites(job, data), tmp_path)
    assert [record.sites for record in history.rounds] == [["good", "slow"], ["good"]]
    dropped = history.rounds[1].dropped
    assert "not finite" in dropped["nan"]
    assert "not a valid message" in dropped["nonsense"]
    assert "deadline" in dropped["slow"]
    assert {"good", "nan", "nonsense"} <= set(history.test.sites)
    assert "it runs fedward 9.0.0" in history.absent["newer"]


def test_no_pause_in_the_controller_loses_a_request(monkeypatch, tmp_path):
    with_classes(monkeypatch, "jittery.py", CONTROLLER="jittery.JitteryController", EXECUTOR="jittery.FedwardExecutor")
    job, names = table_job(rounds=30, local_epochs=1, deadline=60), ["a", "b", "never-woken"]
    settings = simulated_sites(job, dict.fromkeys(names, write_table(tmp_path / "t.npz")))
    history = simulator.run_in_simulator(job, settings, tmp_path / "run")
    assert [record.sites for record in history.rounds] == [names] * 30


def test_after_ctrl_c_or_a_kill_the_same_command_resumes(tmp_path):
    command = [sys.executable, "-m", "fedward", "simulate", "seizure-fedadam", "--set", "rounds=200", "--threads", "1"]
    command += ["--set", "precision=fp32", "--site", f"a={write_table(tmp_path / 't.npz')}", "--out"]
    with subprocess.Popen([*command, tmp_path / "run"], stderr=subprocess.PIPE, text=True, process_group=0) as process:
        lines = (line for line in process.stderr if line.startswith("Round"))
        for _ in range(3):
            next(lines)
        os.killpg(process.pid, signal.SIGINT)
        assert "Run the same command again" in process.stderr.read()
    assert (process.returncode, read_metrics(tmp_path / "run")["status"]) == (130, "failed")
    with subprocess.Popen([*command, tmp_path / "run"], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Round"))
        simulators = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    living = psutil.wait_procs(simulators, 10)[1]
    assert [left for left in living if left.status() != psutil.STATUS_ZOMBIE] == [], "it would write beside the next"
    subprocess.run([*command, tmp_path / "run"], check=True, capture_output=True)
    subprocess.run([*command, tmp_path / "unbroken", "--engine", "local"], check=True, capture_output=True)
    assert 0 < read_metrics(tmp_path / "run")["resumed_after"][0] < 200
    assert (
        read_metrics(tmp_path / "run")["rounds"][-1] | {"seconds": 0}
        == without_times(read_metrics(tmp_path / "unbroken"))["rounds"][-1]
    )


def test_a_killed_site_fails_the_run_and_leaves_no_process(faulty_sites, tmp_path):
    job = table_job()
    with pytest.raises(RunFailed, match="process of dies died"):
        simulator.run_in_simulator(job, simulated_sites(job, {"dies": write_table(tmp_path / "t.npz")}), tmp_path)
    assert read_metrics(tmp_path)["status"] == "failed"
    assert not [
        child for child in psutil.Process().children(recursive=True) if "simulator" in " ".join(child.cmdline())
    ]


def test_bad_data_fails_the_bare_simulator_before_training(tmp_path):
    (tmp_path / "local" / "images").mkdir(parents=True)
    (tmp_path / "local" / "fedward.yaml").write_text("data: {polyp: .}\n")
    done = nvflare_simulator(ROOT / "jobs" / "polyp-fedavg", tmp_path, "-n", 1, "-t", 1)
    metrics = read_metrics(tmp_path / RESULTS)
    assert done.returncode != 0
    assert "has images/ but no masks/" in done.stdout
    assert (metrics["status"], metrics["rounds"]) == ("failed", [])


def test_a_seizure_job_on_edf_files_is_the_same_through_both_engines(eeg_sites, tmp_path):
    job = jobs.find_job("seizure-fedyogi", {"rounds": 10, "precision": "fp32"})[0]
    settings = simulated_sites(job, first(eeg_sites, 3), threads=1)
    history = simulator.run_in_simulator(job, settings, tmp_path / "nvflare")
    assert history.test == run_in_process(job, settings, tmp_path / "local").test
    assert_same_weights(read_model(tmp_path / "nvflare")[0], read_model(tmp_path / "local")[0])
    assert history.test.pooled["auroc"] > 0.7


def test_unbc_and_biovid_sites_federate_and_are_scored_apart(pain_sites, tmp_path):
    job = jobs.find_job("pain-fedavg")[0].quickened()
    sites = {"unbc": pain_sites["site-1"], "biovid": pain_sites["site-2"]}
    test = simulator.run_in_simulator(job, simulated_sites(job, sites), tmp_path).test
    assert min(test.sites[site]["f1"] for site in sites) > 0.9
    assert test.pooled["samples"] == sum(test.sites[site]["samples"] for site in sites)
    assert ("clip_f1" in test.sites["unbc"], "clip_f1" in test.sites["biovid"]) == (False, True)

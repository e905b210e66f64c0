import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from fedward.flare.jobs import find_job
from helpers import read_metrics


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "fedward", "simulate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "NAME=DATA" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


def test_from_synthetic_sites_to_a_model_and_its_scores(fedward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fedward("data", "synth", "polyp", "my data", "--sites", 2)[0] == 0
    facts = json.loads(fedward("data", "check", "polyp", "my data/site-2", "--json")[1])
    assert (facts["samples"], facts["patients"], facts["sequences"], facts["synthetic_data"]) == (60, 0, 20, True)
    settings = ["--set", "model=unet", "--set", "image_size=64", "--set", "local_epochs=4", "--set", "lr=0.003"]
    assert fedward("job", "new", "polyp", "FedProx", "--out", "job", *settings)[0] == 0
    assert find_job("job")[0].strategy == "fedprox"
    run = ["--site", "a=my data/site-1", "--out", "run", "--engine", "local", "--set", "rounds=5"]
    status, output, _ = fedward("simulate", "job", *run)
    assert (status, read_metrics(tmp_path / "run")["job"]["pretrained"]) == (0, False)
    assert "synthetic data" in output
    scores = json.loads(fedward("evaluate", "run/model.safetensors", "my data/site-1", "--json")[1])
    assert scores["samples"] == 60
    assert scores["dice"] > 0.5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("data check polip empty", "Did you mean 'polyp'"),
        ("data check polyp nowhere", "no data at"),
        ("data synth polyp used", "used already exists"),
        ("job new polyp fedsgd --out job", "fedyogi"),
        ("job new polyp fedavg --out job --set imagesize=64", "Did you mean 'image_size'"),
        ("job new polyp fedavg --out job --weights used/notes.txt", ".safetensors"),
        ("simulate polyp-fedav --site a=empty --out run", "Did you mean 'polyp-fedavg'"),
        ("simulate polyp-fedavg --site a=empty --out run", "empty holds no polyp images"),
        ("simulate polyp-fedavg --site empty --out run", "NAME=DATA"),
        ("simulate polyp-fedavg --site a=empty --site a=used --out run", "'a' twice"),
        ("simulate polyp-fedavg --site server=empty --out run", "cannot call a site 'server'"),
        ("simulate polyp-fedavg --site a=empty --out used", "used already exists"),
        ("simulate polyp-fedavg --site a=empty --out run --set quorum=2", "quorum is 2"),
        ("simulate polyp-fedavg --site a=empty --out run --set beta1=0.5", "fedavg does not use beta1"),
        ("job new pain fedprox --out job --set server_lr=1", "fedprox does not use server_lr"),
        ("job export seizure-fedadam --out job --set mu=1", "set strategy to fedprox"),
        ("evaluate used/notes.txt empty", "not a safetensors file"),
        ("evaluate foreign.safetensors empty", "not a model that fedward wrote"),
        ("evaluate later.safetensors empty", "Upgrade fedward"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_nothing(command, message, fedward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "used"):
        (tmp_path / name).mkdir()
    (tmp_path / "used" / "notes.txt").write_text("mine")
    save_file({"w": np.zeros(1)}, "foreign.safetensors")
    save_file({"w": np.zeros(1)}, "later.safetensors", {"fedward": '{"format": 99}'})
    before = set(tmp_path.rglob("*"))
    status, output, errors = fedward(*command.split())
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert message in errors
    assert set(tmp_path.rglob("*")) == before


def test_a_run_that_cannot_get_its_weights_fails_with_the_cure(polyp_sites, tmp_path):
    command = ["simulate", "polyp-fedavg", "--site", f"a={polyp_sites['site-1']}", "--out", tmp_path / "run"]
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-m", "fedward", *command], env=offline, capture_output=True, text=True)
    assert done.returncode == 2
    assert "--weights" in done.stderr
    assert not (tmp_path / "run").exists()

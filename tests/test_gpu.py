import pytest
import torch

from fedward import api
from fedward.site import scoring
from helpers import first, write_table

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(
    ("task", "fixture"), [("polyp", "polyp_sites"), ("seizure", "eeg_sites"), ("pain", "pain_sites")]
)
def test_a_model_trains_on_the_gpu_and_scores_alike_on_the_cpu(task, fixture, private, request, tmp_path, monkeypatch):
    sites, settings = first(request.getfixturevalue(fixture), 2), {"rounds": 6, "pretrained": False}
    settings |= {"model": "dino", "backbone": "test_vit", "image_size": 64, "lr": 0.003} if task == "polyp" else {}
    history = api.simulate(f"{task}-fedavg{'-dp' * private}", sites, tmp_path / "run", settings, engine="local")
    model, metric = api.load_model(tmp_path / "run"), "dice" if task == "polyp" else "auroc"
    assert next(model.network.parameters()).is_cuda
    assert private or history.rounds[-1].training.pooled["loss"] < history.rounds[0].training.pooled["loss"]
    assert model.predict(sites["site-1"], tmp_path / "out").exists()
    monkeypatch.setattr(scoring, "choose_device", lambda: torch.device("cpu"))
    on_the_cpu = api.load_model(tmp_path / "run").evaluate(sites["site-1"])
    assert model.evaluate(sites["site-1"])[metric] == pytest.approx(on_the_cpu[metric], abs=0.01)


def test_a_studys_workers_share_the_gpus(tmp_path):
    data = {name: write_table(tmp_path / f"{name}.npz", seed=seed) for seed, name in enumerate("ab")}
    findings = api.study({"task": "seizure", "settings": {"rounds": 5}}, data, tmp_path / "out", workers=2)
    assert findings.settings[0].rows[0].arms["federated"]["auroc"].value > 0.8

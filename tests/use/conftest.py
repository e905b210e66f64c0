import pytest

from fedward import api
from helpers import first

SETTINGS = {
    "polyp": {
        "backbone": "test_vit",
        "pretrained": False,
        "image_size": 64,
        "distort": False,
        "rounds": 3,
        "lr": 0.003,
    },
    "seizure": {"rounds": 5},
    "pain": {"image_size": 32, "rounds": 3, "lr": 0.002},
}


@pytest.fixture(scope="session")
def sites(polyp_sites, eeg_sites, pain_sites):
    return {"polyp": polyp_sites, "seizure": eeg_sites, "pain": pain_sites}


@pytest.fixture(scope="session")
def runs(sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for task, settings in SETTINGS.items():
        api.simulate(f"{task}-fedavg", first(sites[task], 2), folder / task, settings, engine="local")
    return folder

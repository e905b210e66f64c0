import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from fedward.cli.main import main
from fedward.core.progress import log
from fedward.tasks.synthetic import write_sites

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "FEDWARD_TEST_DATA" not in os.environ:
        pytest.skip("FEDWARD_TEST_DATA names no real data")
    return Path(os.environ["FEDWARD_TEST_DATA"])


@pytest.fixture(scope="session")
def polyp_sites(tmp_path_factory):
    return write_sites("polyp", tmp_path_factory.mktemp("polyp"), 4)


@pytest.fixture(scope="session")
def eeg_sites(tmp_path_factory):
    return write_sites("seizure", tmp_path_factory.mktemp("eeg"), 4)


@pytest.fixture(scope="session")
def pain_sites(tmp_path_factory):
    """In UNBC's layout, BioVid's and OpenFace's."""
    return write_sites("pain", tmp_path_factory.mktemp("pain"), 3)


@pytest.fixture
def unpadded(monkeypatch):
    """Provisioned sites then answer private requests at once."""
    monkeypatch.setattr("fedward.site.site.padding", lambda seconds: 0)


@pytest.fixture
def fedward(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedward", *map(str, arguments)])
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "propagate", True)
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run

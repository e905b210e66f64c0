import signal
import subprocess
import sys
import tempfile

import numpy as np

from fedward.core.scratch import scratch_folder
from fedward.server.inbox import Spooled

KILLED = """
import os, signal
from fedward.core.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "update").write_text("large")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_processes_folder_is_cleared_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as living:
        assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
        assert list(tmp_path.glob("*/update"))
        with scratch_folder():
            assert (living.is_dir(), list(tmp_path.glob("*/update"))) == (True, [])
    assert list(tmp_path.iterdir()) == []


def test_a_spooled_update_has_no_name_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    weights = {"count": np.array(3), "none": np.zeros((0, 2)), "turned": np.arange(6.0).reshape(2, 3).T}
    spooled = Spooled(weights)
    assert list(tmp_path.iterdir()) == []
    for name in ("turned", "count", "none"):
        np.testing.assert_array_equal(spooled[name], weights[name], strict=True)

"""A full disk is called that, wherever it is."""

import errno
import os
from pathlib import Path

import pytest
from nvflare.fuel.sec.audit import Auditor

from fedward.core.errors import is_disk_full
from fedward.core.messages import Failure
from fedward.flare.executor import FedwardExecutor
from fedward.server.state import Checkpoint
from helpers import make_loop, read_metrics, table_job, write_table
from hospitals import BUDGET, PRIVATE, hospital, request

FULL = Path("/dev/full")
pytestmark = pytest.mark.skipif(not FULL.exists(), reason="needs a device that is always full")


@pytest.fixture
def fill(monkeypatch):
    """From then on, no file can be made durable."""

    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(os, "fsync", refuse)


def test_a_site_that_cannot_write_its_logs_sends_only_the_reason(tmp_path):
    site = hospital(tmp_path)
    site.home.state.mkdir(exist_ok=True)
    for name in ("audit.jsonl", "errors.log"):
        (site.home.state / name).symlink_to(FULL)
    assert site.answer(request(table_job())) == Failure(code="disk")
    assert site.answer(request(table_job(features=["other"]))) == Failure(code="disk")


def test_a_site_that_cannot_write_its_ledger_says_why(fill, tmp_path):
    site = hospital(tmp_path, BUDGET)
    fill()
    assert site.answer(request(table_job(PRIVATE))) == Failure(code="disk")


def test_a_server_that_cannot_save_its_checkpoint_says_why(tmp_path, monkeypatch):
    job = table_job()
    loop = make_loop(job, {"a": write_table(tmp_path / "t.npz")}, tmp_path, checkpoint=Checkpoint(tmp_path / "c", job))
    monkeypatch.setattr("fedward.core.tensor_files.save_file", lambda *arguments: FULL.write_bytes(b"tensors"))
    with pytest.raises(OSError, match="No space"):
        loop.run()
    assert "disk is full" in read_metrics(tmp_path / "run")["error"]


def test_a_command_says_so_without_a_traceback(fill, fedward, tmp_path):
    fill()
    status, _, errors = fedward("job", "new", "seizure", "fedavg", "--out", tmp_path / "job")
    assert (status, "disk of this machine is full" in errors) == (1, True)


def test_nvflares_own_audit_log_does_not_fail_a_task_before_the_site_can_say_why(tmp_path):
    FedwardExecutor()
    auditor = Auditor(str(tmp_path / "audit.log"))
    auditor.close()
    auditor.audit_file = FULL.open("a")
    assert auditor.add_job_event("job", msg="received a task") == ""
    with pytest.raises(OSError, match="No space"):
        auditor.close()


def test_other_errors_are_not_taken_for_it():
    assert not is_disk_full(OSError(errno.EACCES, os.strerror(errno.EACCES)))

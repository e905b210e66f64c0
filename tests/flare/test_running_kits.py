"""Starting, stopping and renewing the kits of one provisioned federation, in a path that a shell would split."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import yaml

from fedward.core.errors import UserError
from fedward.flare.jobs import export_job
from fedward.flare.kit import poc
from fedward.flare.kit.admin import Admin
from fedward.flare.kit.provisioning import provision
from helpers import read_metrics, table_job, write_table
from kit_helpers import findings, set_expiry

pytestmark = pytest.mark.federation
SITES = ("site-1", "site-2")
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
OPEN = {"threads": 1, "policy": {"allow_without_privacy": True}}


class Federation:
    def __init__(self, folder):
        self.folder, self.kits = folder, folder / "kits"
        self.lead = self.kits / poc.LEAD
        # The server's certificate does not have the name that site-2 dials.
        self.project = poc.project(poc.free_port(), {"site-1": {}, "site-2": {"connect_to": "127.0.0.1"}})
        provision(self.project, self.kits)
        for seed, site in enumerate(SITES):
            data = {"seizure": str(write_table(folder / f"{site}.npz", 60, seed=seed))}
            (self.kits / site / "local" / "fedward.yaml").write_text(yaml.safe_dump(OPEN | {"data": data}))

    def process(self, name):
        return poc.running(self.folder, name)

    def script(self, name, script, *arguments, answers="y"):
        command = ["bash", self.kits / name / "startup" / script, *arguments]
        return subprocess.run(command, input=answers, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)

    def stop(self, name):
        self.process(name).terminate()
        wait_until(lambda: not self.process(name), f"{name} stops")

    def restart(self, name):
        self.stop(name)
        self.start(name)

    def start(self, name):
        (self.folder / f"{name}.log").unlink()
        poc.start(self.folder, name)

    def wait_for_log(self, name, text):
        wait_until(lambda: text in (self.folder / f"{name}.log").read_text(), f"{name} logs '{text}'")

    def live_sites(self):
        with closing(Admin(self.lead)) as admin, suppress(UserError):
            admin.connect()
            return admin.live_sites()
        return set()


@pytest.fixture(scope="module")
def provisioned(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("running") / "St Mary's (new) kits")
    yield federation
    poc.down(federation.folder)


@pytest.fixture
def federation(provisioned):
    poc.start_all(provisioned.folder, SITES)
    return provisioned


def wait_until(condition, what, seconds=60):
    gives_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < gives_up, f"waited in vain until {what}"
        time.sleep(0.05)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_job_runs_in_such_a_path_and_leaves_no_folder(federation, fedward):
    out = federation.folder / "my run"
    status, _, errors = fedward("submit", "seizure-fedavg", "--kit", federation.lead, "--set", "rounds=2", "--out", out)
    assert status == 0, errors
    assert set(SITES) <= set(read_metrics(out)["test"]["sites"])
    wait_until(lambda: not list(federation.kits.glob("site-*/*/app_*")), "the job's folders are gone", 30)
    assert all(len(list((federation.kits / site / "fedward" / "job-logs").iterdir())) == 1 for site in SITES)


def test_the_console_starts_in_such_a_path(federation):
    console = federation.script(poc.LEAD, "fl_admin.sh", answers=f"{poc.LEAD}\ncheck_status server\nbye\n")
    assert all(site in console.stdout for site in SITES), console


def test_site_check_passes_an_alias_of_the_server_but_not_another_projects_server(federation, tmp_path):
    assert [finding for finding in findings(federation.kits / "site-2").values() if not finding.ok] == []
    provision(federation.project, tmp_path)
    assert "not as this project's server" in findings(tmp_path / "site-2")["server"].text


def test_a_running_kit_is_neither_started_again_nor_moved(federation):
    assert "running already" in federation.script("site-1", "sub_start.sh", "--once").stderr
    server, *others = federation.project["participants"]
    with pytest.raises(UserError, match="Stop the server first"):
        provision(
            federation.project | {"participants": [server | {"name": "fl.example.org"}, *others]}, federation.kits
        )


def test_a_stopped_site_leaves_the_federation_and_its_restart_loop_ends(federation):
    federation.stop("site-1")
    assert federation.live_sites() == {"site-2"}
    kit = federation.kits / "site-1"
    subprocess.run(["bash", kit / "startup" / "start.sh"], env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)
    loop_file = kit / "daemon_pid.fl"
    loop = psutil.Process(int(wait_until(lambda: loop_file.exists() and loop_file.read_text(), "the loop starts")))
    try:
        wait_until(lambda: "site-1" in federation.live_sites(), "the site connects")
        processes = [loop, *loop.children(recursive=True)]
        assert federation.script("site-1", "stop_fl.sh").returncode == 0
        wait_until(lambda: not any(map(is_alive, processes)), "the loop ends", 20)
    finally:
        for process in [*loop.children(recursive=True), loop] if is_alive(loop) else ():
            process.kill()


@pytest.mark.parametrize("means", ["stop_fl.sh", signal.SIGTERM, signal.SIGKILL], ids=["script", "term", "kill"])
def test_a_stop_as_a_job_starts_leaves_no_process(federation, tmp_path, means):
    export_job(table_job(rounds=1000, run=tmp_path.name[-8:].strip("_")), tmp_path / "job")
    with closing(Admin(federation.lead)) as admin:
        admin.call(lambda session: session.submit_job(str(tmp_path / "job")))
    parents = {name: federation.process(name) for name in (*SITES, poc.SERVER)}
    wait_until(lambda: all(parent.children() for parent in parents.values()), "the job's processes start")
    jobs = [job for parent in parents.values() for job in parent.children()]
    outcome_wait = jobs[-1].environ().get("NVFLARE_CLIENT_OUTCOME_WAIT_TIMEOUT")
    try:
        for name, parent in parents.items():
            if means == "stop_fl.sh":
                assert federation.script(name, means).returncode == 0
            else:
                parent.send_signal(means)
        wait_until(lambda: not any(map(is_alive, [*parents.values(), *jobs])), "all processes end", 15)
    finally:
        for job in filter(is_alive, jobs):
            job.kill()
    assert outcome_wait == "10"


def test_expiry_is_named_and_running_sites_come_back_after_renewal(federation):
    server_cure, site_cure = f"--renew {poc.SERVER}`", "--renew site-1`"
    staying = federation.process("site-2")
    set_expiry(federation.kits / poc.SERVER, timedelta(days=20))
    federation.restart(poc.SERVER)
    federation.wait_for_log(poc.SERVER, "server localhost expires")
    wait_until(lambda: federation.live_sites() == set(SITES), "the sites are back after a plain restart")
    finding = findings(federation.kits / "site-2")["server"]
    assert (finding.ok, server_cure in finding.text) == (True, True)

    for name in ("site-1", poc.SERVER):
        federation.stop(name)
        set_expiry(federation.kits / name, timedelta(seconds=15))
        federation.start(name)
    federation.wait_for_log("site-1", "site site-1 expires")
    for name, text in (("site-1", "site site-1 expired"), (poc.SERVER, "server localhost expired")):
        federation.wait_for_log(name, text)
    federation.stop("site-1")
    refusal = federation.script("site-1", "sub_start.sh", "--once")
    assert (refusal.returncode, site_cure in refusal.stderr) == (1, True)
    finding = findings(federation.kits / "site-2")["server"]
    assert (finding.ok, server_cure in finding.text) == (False, True)
    assert server_cure in federation.script(poc.LEAD, "fl_admin.sh").stderr
    with pytest.raises(UserError, match=f"server localhost expired .*{server_cure}"):
        Admin(federation.lead).connect()

    provision(federation.project, federation.kits, ["site-1"])
    federation.start("site-1")
    federation.wait_for_log("site-1", "server localhost expired")
    provision(federation.project, federation.kits, [poc.SERVER])
    federation.restart(poc.SERVER)
    wait_until(lambda: federation.live_sites() == set(SITES), "the sites are back after the renewal")
    assert federation.process("site-2") == staying


def test_running_sites_come_back_after_every_certificate_is_renewed(federation):
    certificate = federation.kits / poc.SERVER / "startup" / "server.crt"
    before = certificate.read_text()
    provision(federation.project, federation.kits, ["all"])
    assert certificate.read_text() != before
    federation.restart(poc.SERVER)
    wait_until(lambda: federation.live_sites() == set(SITES), "the sites are back")

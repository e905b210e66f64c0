"""One provisioned federation on loopback, over mutual TLS."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from fedward import api
from fedward.core.errors import RunFailed, UserError
from fedward.core.model_file import read_model
from fedward.core.tensor_files import read_tensors
from fedward.flare.jobs import find_job
from fedward.flare.kit import checks, poc
from fedward.flare.kit.admin import Admin
from fedward.flare.kit.provisioning import provision
from fedward.flare.kit.submitting import submit
from fedward.report.run_folder import RunFolder
from fedward.server.loop import RoundLoop
from fedward.server.state import Checkpoint
from fedward.site.home import kit_home
from fedward.site.site import Site
from fedward.site.spending import spending_at
from fedward.study.engine import LocalFederation
from helpers import assert_same_weights, read_metrics, table_job, write_table
from hospitals import OPEN

pytestmark = pytest.mark.federation
SITES = ("site-1", "site-2")
MARKER = "zq7marker"


def configure(folder, site, **settings):
    data = {"seizure": str(folder / f"{MARKER}-{site}.csv")}
    (folder / "kits" / site / "local" / "fedward.yaml").write_text(
        yaml.safe_dump({"data": data, "threads": 1, "policy": OPEN} | settings)
    )


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poc")
    provision(poc.project(poc.free_port(), {site: {} for site in SITES}), folder / "kits")
    for seed, site in enumerate(SITES):
        table = dict(np.load(write_table(folder / "t.npz", 120, seed=seed, shift=1.5)))
        rows = zip(table["patient"], table["label"], table["features"], strict=True)
        lines = [f"{MARKER}{patient},{label},{x[0]},{x[1]}\n" for patient, label, x in rows]
        (folder / f"{MARKER}-{site}.csv").write_text("patient,label,a,b\n" + "".join(lines))
        configure(folder, site)
    try:
        poc.start_all(folder, SITES)
        yield folder
    finally:
        poc.down(folder)
    assert set(poc.status(folder).values()) == {None}


def console(kit, *commands):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "\n".join([poc.LEAD, *commands, "bye", ""])
    command = ["bash", kit / "startup" / "fl_admin.sh"]
    return subprocess.run(command, input=script, env=environment, capture_output=True, text=True, timeout=120).stdout


def files_with(marker, folder):
    def holds(content):
        archive = zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
        return marker.encode() in content or any(
            holds(archive.read(name)) for name in (archive.namelist() if archive else ())
        )

    return [path for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes())]


def test_a_built_in_job_is_submitted_and_downloaded_in_the_console(federation):
    lead = federation / "kits" / poc.LEAD
    assert all(finding.ok for finding in checks.check_kit(federation / "kits" / "site-1"))
    output = console(lead, "submit_job seizure-fedavg", "cat site-1 log.txt")
    assert "not authorized" in output.lower()
    job_id = re.search(r"Submitted job: (\S+)", output)[1]
    with closing(Admin(lead)) as admin:
        assert admin.call(lambda session: session.wait_for_job(job_id, 300))["status"] == "FINISHED:COMPLETED"
    time.sleep(3)
    console(lead, f"download_job {job_id}")
    results = lead / "transfer" / job_id / "workspace"
    assert (read_metrics(results)["status"], read_model(results)[1].quick_settings) == ("completed", False)
    assert read_metrics(results)["test"]["pooled"]["auroc"] > 0.7
    assert (results / "report.html").exists()
    assert list(results.glob("tensorboard/pooled/events*"))


def test_a_job_for_one_site_reaches_no_other_and_logs_no_error(federation, tmp_path):
    lead, logs = federation / "kits" / poc.LEAD, [federation / f"{name}.log" for name in (poc.SERVER, *SITES)]
    before = [len(path.read_text()) for path in logs]
    history = submit(table_job(sites=["site-2"], run="alone", rounds=20), None, lead, tmp_path / "run")
    with closing(Admin(lead)) as admin:
        meta = admin.call(lambda session: session.list_jobs(detailed=True, reverse=True))[0]
    assert (list(history.samples), sorted(meta["job_deploy_detail"])) == (["site-2"], ["server: OK", "site-2: OK"])
    lines = [line for path, start in zip(logs, before, strict=True) for line in path.read_text()[start:].splitlines()]
    assert [line for line in lines if "ERROR" in line] == []


def test_a_study_compares_federated_with_local_training_at_live_sites(federation, tmp_path):
    spec = {"task": "seizure", "settings": {"rounds": 3}}
    findings = api.study(spec, {}, tmp_path / "study", kit=federation / "kits" / poc.LEAD)
    assert [cell.status for cell in findings.cells] == ["completed"] * 3
    pooled, *sites = findings.settings[0].rows
    assert [(row.site, set(row.arms)) for row in sites] == [(site, {"local", "federated"}) for site in SITES]
    for row in (pooled, *sites):
        gain = row.arms["federated"]["auroc"].value - row.arms["local"]["auroc"].value
        assert row.differences["local"]["auroc"].value == pytest.approx(gain, abs=1e-3)
        assert row.differences["local"]["auroc"].low < gain < row.differences["local"]["auroc"].high
    assert files_with(MARKER, tmp_path) == []


def test_a_private_run_is_paid_for_once_and_no_refusal_names_a_patient(federation, tmp_path, caplog):
    caplog.set_level("INFO", "fedward")
    lead, strict = federation / "kits" / poc.LEAD, {"unit": "patient", "epsilon": 4}
    for site in SITES:
        data = {"seizure": {"path": str(federation / f"{MARKER}-{site}.csv"), "name": "guarded"}}
        configure(federation, site, policy=strict, data=data)
    command = [sys.executable, "-m", "fedward", "submit", "seizure-fedavg-dp", "--kit", lead, "--set", "rounds=8"]
    command += ["--set", "privacy.epsilon=3", "--out"]
    with subprocess.Popen([*command, tmp_path / "private"], stderr=subprocess.PIPE, text=True) as interrupted:
        next(line for line in interrupted.stderr if line.startswith("Running"))
        interrupted.send_signal(signal.SIGINT)
    private = find_job("seizure-fedavg-dp", {"rounds": 8, "privacy.epsilon": 3})[0]
    with pytest.raises(UserError, match="Another job is running"):
        submit(private.changed({"lr": 0.5}), None, lead, tmp_path / "other")
    attached = submit(private, None, lead, tmp_path / "private")
    assert [submit(private, None, lead, tmp_path / out) for out in ("private", "elsewhere")] == [attached] * 2
    assert ("Attaching" in caplog.text, "Submitted as" in caplog.text) == (True, False)
    spent = spending_at(federation / "kits" / "site-1")["data_sets"]["guarded"]["epsilon"]["patient"]
    assert spent == attached.privacy["epsilon"] == pytest.approx(3, abs=0.01), "once, with both filters"
    with pytest.raises(RunFailed, match="site-1: this is more than its remaining privacy budget"):
        submit(private.changed({"run": "again"}), None, lead, tmp_path / "again")
    with pytest.raises(RunFailed, match="it does not accept bundled code"):
        submit(private.changed({"run": "coded"}), None, lead, tmp_path / "coded", with_code=True)
    (federation / f"{MARKER}-bad.csv").write_text(f"patient,label,a\n{MARKER}1,0,{MARKER}-cell\n")
    configure(federation, "site-2", data={"seizure": str(federation / f"{MARKER}-bad.csv")})
    configure(federation, "site-1")
    with pytest.raises(RunFailed, match=r"site-2: its data .*\[data\]"):
        submit(table_job(run="plain"), None, lead, tmp_path / "plain")
    assert f"{MARKER}-cell" in (federation / "kits" / "site-2" / "fedward" / "errors.log").read_text()
    assert [files_with(MARKER, folder) for folder in (federation / "kits" / poc.SERVER, lead, tmp_path)] == [[], [], []]
    assert MARKER not in (federation / f"{poc.SERVER}.log").read_text()


def rounds_done(checkpoint):
    return len(json.loads(read_tensors(checkpoint)[1])["history"]["rounds"]) if checkpoint.exists() else 0


def wait_for_round(number, checkpoint, finishing):
    while rounds_done(checkpoint) < number and not finishing.done():
        time.sleep(0.05)


def kill(parent):
    for process in [parent, *parent.children(recursive=True)]:
        process.kill()
    psutil.wait_procs([parent], 5)


def test_after_the_server_is_killed_submit_finishes_with_an_unbroken_runs_weights(federation, tmp_path, caplog):
    caplog.set_level("INFO", "fedward")
    for site in SITES:
        configure(federation, site)
    job = table_job(strategy="fedyogi", rounds=60, local_epochs=40, run="killed")
    checkpoint = federation / "kits" / poc.SERVER / "fedward" / "runs" / "killed.safetensors"
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(submit, job, None, federation / "kits" / poc.LEAD, tmp_path / "run")
        wait_for_round(20, checkpoint, finishing)
        kill(poc.running(federation, poc.SERVER))
        done = rounds_done(checkpoint)
        poc.start(federation, poc.SERVER)
        history = finishing.result()
    assert (history.status, history.resumed_after, done < 60) == ("completed", [done], True)
    assert "Resuming the run 'killed'" in caplog.text
    sites = [Site(site, kit_home(federation / "kits" / site), "unbroken") for site in SITES]
    unbroken = RoundLoop(job, LocalFederation(sites), RunFolder(tmp_path / "unbroken"), None)
    unbroken.run()
    assert_same_weights(Checkpoint(checkpoint, job).load().weights, unbroken.state.weights)
    assert_same_weights(read_model(tmp_path / "run")[0], read_model(tmp_path / "unbroken")[0])


def test_a_lead_learns_whose_process_died_and_waits_for_no_site_that_stays_away(federation, tmp_path, caplog):
    caplog.set_level("INFO", "fedward")
    for site in SITES:
        configure(federation, site)
    lead, job = federation / "kits" / poc.LEAD, table_job(rounds=60, local_epochs=40, quorum=1, run="deaths")
    checkpoint = federation / "kits" / poc.SERVER / "fedward" / "runs" / "deaths.safetensors"
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(submit, job, None, lead, tmp_path / "run")
        wait_for_round(5, checkpoint, finishing)
        for process in poc.running(federation, "site-2").children():
            process.kill()
        wait_for_round(25, checkpoint, finishing)
        kill(poc.running(federation, "site-2"))
        history = finishing.result()
    assert "The job's process died at site-2" in caplog.text
    assert (caplog.text.count("Submitted as"), "server restarted" in caplog.text) == (2, False)
    assert (len(history.rounds), list(history.missing)) == (60, ["site-2"])
    with pytest.raises(RunFailed, match=r"Only site-1 can take part\. site-2: it is not connected"):
        submit(table_job(run="one"), None, lead, tmp_path / "one")

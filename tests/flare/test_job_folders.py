import os
import time
import uuid

from fedward.flare.jobs import export_job
from fedward.flare.kit.job_folders import LOGS, LOGS_KEPT, clear_finished_jobs
from helpers import table_job


def deploy(kit, started=True, hours_ago=0):
    """Lay out a job as NVFlare does at a site."""
    folder = kit / str(uuid.uuid4())
    export_job(table_job(), folder)
    (folder / "app").rename(folder / "app_a")
    if started:
        (folder / "log.txt").write_text(folder.name)
    for path in (folder, *folder.iterdir()):
        os.utime(path, (time.time() - 3600 * hours_ago,) * 2)
    return folder


def test_only_the_folders_of_fedwards_finished_jobs_go(tmp_path):
    running, waiting, foreign = deploy(tmp_path, hours_ago=99), deploy(tmp_path, started=False), deploy(tmp_path)
    (foreign / "app_a" / "config" / "config_fed_client.json").write_text('{"executors": []}')
    saved = deploy(tmp_path).rename(tmp_path / "saved")
    finished = deploy(tmp_path)
    deploy(tmp_path, started=False, hours_ago=2)
    clear_finished_jobs(tmp_path, lambda: [running.name])
    assert set(tmp_path.iterdir()) == {running, waiting, foreign, saved, tmp_path / "fedward"}
    assert (tmp_path / LOGS / f"{finished.name}.txt").read_text() == finished.name


def test_the_latest_logs_are_kept(tmp_path):
    newest_first = [deploy(tmp_path, hours_ago=hours).name for hours in range(LOGS_KEPT + 2)]
    clear_finished_jobs(tmp_path, list)
    assert {file.stem for file in (tmp_path / LOGS).iterdir()} == set(newest_first[:LOGS_KEPT])

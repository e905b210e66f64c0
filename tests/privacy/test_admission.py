"""A site admits a run, and reserves its cost, before it reads data or pins anything."""

import shutil
import time

import numpy as np
import pytest

from fedward.core.errors import RunFailed, UserError
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import Ledger
from fedward.privacy.plan import plan_for
from fedward.server.state import Checkpoint
from helpers import read_metrics, table_job, write_table
from hospitals import (
    BUDGET,
    OPEN,
    PRIVATE,
    audit_of,
    code_of,
    federate,
    hospital,
    request,
    spent,
    training,
    with_weights,
)

pytestmark = pytest.mark.usefixtures("unpadded")
EIGHT, SEVEN = BUDGET | {"epsilon": 8}, PRIVATE | {"epsilon": 7}


def files_of(folder):
    return {path.name for path in (folder / "state").rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("policy", [None, {"min_patients": 0}, {"tasks": ["seizure"]}])
def test_a_site_declines_every_job_until_its_admin_opens_it(policy, tmp_path):
    for asked in (request(table_job()), training(table_job(), 1), request(table_job(PRIVATE))):
        assert code_of(hospital(tmp_path, policy).answer(asked)) == "closed"
    assert files_of(tmp_path) == {"audit.jsonl", "errors.log"}
    assert hospital(tmp_path, OPEN).answer(training(table_job(), 1)).weights


@pytest.mark.parametrize(
    ("refusing", "cause"),
    [(BUDGET, "requires differential privacy"), (OPEN | {"min_patients": 99}, "fewer patients")],
)
def test_a_job_that_one_site_refuses_pins_and_spends_nothing_at_another(refusing, cause, tmp_path):
    sites = [hospital(tmp_path / "a", OPEN, name="a"), hospital(tmp_path / "b", refusing, name="b")]
    checkpoint = Checkpoint(tmp_path / "run.safetensors", job := table_job(test_fraction=0.5))
    with pytest.raises(RunFailed, match=f"b: .*{cause}"):
        federate(job, sites, tmp_path / "run", checkpoint=checkpoint)
    assert (spent(tmp_path / "a"), checkpoint.path.exists()) == (0, False)
    assert not [*tmp_path.glob("*/state/split*")]
    assert (tmp_path / "a" / "state" / "cache").exists() == (refusing != BUDGET), "a policy is asked before any data"


@pytest.mark.parametrize("changes", [{"privacy": PRIVATE | {"epsilon": 5}}, {"privacy": PRIVATE, "features": ["x"]}])
def test_a_refused_job_does_not_pin_the_split(changes, tmp_path):
    write_table(tmp_path / "t.npz", 100)
    assert code_of(hospital(tmp_path, BUDGET).answer(request(table_job(test_fraction=0.5, **changes))))
    site = hospital(tmp_path, BUDGET)
    site.answer(request(table_job(PRIVATE | {"epsilon": 1}), "next"))
    assert len(site.workload.parts["train"]) > 52


@pytest.mark.parametrize("fractions", [(0.0005, 0.999), (1e-9, 1e-9), (0.4, 0.4)])
def test_no_first_job_ruins_the_split_for_good(fractions, tmp_path):
    job = table_job(validation_fraction=fractions[0], test_fraction=fractions[1])
    assert code_of(hospital(tmp_path).answer(request(job))) == "fractions"
    hospital(tmp_path).answer(request(table_job()))
    assert hospital(tmp_path).answer(request(job)).samples["train"] > 100, "once pinned, a job's fractions do no harm"


def test_a_run_keeps_the_plan_that_it_was_admitted_with(tmp_path):
    job, site = table_job({"unit": "patient", "noise": 5, "statistics_share": 0}, rounds=1), hospital(tmp_path, EIGHT)
    assert code_of(site.answer(training(job, 1))) is None
    assert code_of(site.answer(training(job.changed({"privacy.noise": 50}), 1))) == "plan"
    site.leave()
    assert code_of(site.answer(training(job.changed({"rounds": 2}), 2))) == "plan"


def test_of_two_jobs_that_do_not_both_fit_the_second_is_refused_and_the_first_finishes(tmp_path):
    refusals = []

    def start_another(site, asked, reply):
        refusals.append(code_of(hospital(tmp_path, EIGHT, job_id="two").answer(request(table_job(SEVEN), "second"))))
        return reply

    history = federate(table_job(SEVEN), hospital(tmp_path, EIGHT), tmp_path / "run", start_another)
    assert set(refusals) == {"budget"}
    assert (history.status, history.stopped, len(history.rounds), bool(history.test)) == ("completed", None, 3, True)


def test_what_a_run_did_not_use_comes_back(tmp_path):
    with pytest.raises(RunFailed, match="round 1"):
        federate(table_job(SEVEN), hospital(tmp_path, EIGHT), tmp_path / "one", lambda _, q, r: None if q.train else r)
    assert Ledger(tmp_path / "state", "seizure").reserved() == {}
    assert federate(table_job(SEVEN | {"epsilon": 5}), hospital(tmp_path, EIGHT), tmp_path / "two").test


def test_a_reservation_outlasts_its_process_and_lapses_in_time(tmp_path, monkeypatch):
    first, second = (request(table_job(SEVEN), run) for run in ("first", "second"))
    killed = hospital(tmp_path, EIGHT)
    killed.answer(first)
    assert code_of(hospital(tmp_path, EIGHT, job_id="resumed").answer(first)) is None
    killed.leave()
    assert code_of(hospital(tmp_path, EIGHT).answer(second)) == "budget", "only the job that holds it frees it"
    later = time.time() + 3 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert code_of(hospital(tmp_path, EIGHT).answer(second)) is None


def test_a_run_whose_budget_is_taken_away_fails_and_keeps_its_model(tmp_path):
    def tighten(site, asked, reply):
        if asked.round == 2:
            hospital(tmp_path, BUDGET | {"epsilon": 2})
        return reply

    with pytest.raises(RunFailed, match=r"scored the test.*remaining privacy budget"):
        federate(table_job(PRIVATE, rounds=5), hospital(tmp_path, BUDGET), tmp_path / "run", tighten)
    metrics = read_metrics(tmp_path / "run")
    assert (metrics["status"], len(metrics["rounds"]), metrics["best_round"]) == ("failed", 2, 2)
    assert (tmp_path / "run" / "model.safetensors").exists()


def test_a_run_gets_no_more_than_its_plan(tmp_path):
    job, site = table_job(PRIVATE), hospital(tmp_path, BUDGET | {"epsilon": 100})
    assert [code_of(site.answer(training(job, number))) for number in range(1, 6)] == [None] * 3 + ["plan"] * 2
    for side, planned in (("validation", 2), ("test", 1)):
        codes = [code_of(site.answer(with_weights(job, score=side, round=number))) for number in range(4)]
        assert codes == [None] * planned + ["plan"] * (4 - planned)
    counts = [site.answer(request(job, round=number)).samples for number in range(2)]
    assert (bool(counts[0]), counts[1]) == (True, None)
    assert spent(tmp_path) == pytest.approx(3, abs=0.01)


def test_without_a_budget_noise_stands_in_for_min_patients_only_until_the_total_is_20(tmp_path):
    job, site = table_job(PRIVATE | {"epsilon": 10}, rounds=0), hospital(tmp_path, OPEN)
    site.answer(request(table_job(), "plain"))
    codes = [code_of(site.answer(with_weights(job, f"run-{number}", score="test"))) for number in range(8)]
    assert (codes[0], codes[-1]) == (None, "weak_privacy")
    private = [charge for charge in Ledger(tmp_path / "state", "seizure").charges() if charge.unit]
    assert 10 < epsilon(private, "patient", 1e-5) <= 20


def test_every_release_is_charged_as_planned(tmp_path):
    job = table_job(PRIVATE)
    federate(job, hospital(tmp_path, BUDGET), tmp_path / "run")
    assert sorted(Ledger(tmp_path / "state", "seizure").charges()) == sorted(plan_for(job).whole_run)
    federate(table_job(), hospital(tmp_path / "plain"), tmp_path / "plain run")
    assert spent(tmp_path / "plain") == np.inf


@pytest.mark.parametrize("lost", [(2, None), (0, None)])
def test_a_private_run_resumed_with_other_deadlines_spends_what_it_planned(lost, tmp_path):
    job, path = table_job(PRIVATE, rounds=6), tmp_path / "run.safetensors"

    def lose_a_reply(site, asked, reply):
        return None if (asked.round, asked.score) == lost else reply

    with pytest.raises(RunFailed):
        federate(job, hospital(tmp_path, BUDGET), tmp_path / "one", lose_a_reply, Checkpoint(path, job))
    job = job.changed({"deadline": 9999, "prepare_deadline": 999, "quorum": 1})
    history = federate(job, hospital(tmp_path, BUDGET), tmp_path / "two", checkpoint=Checkpoint(path, job))
    assert (len(history.rounds), history.stopped, history.job["deadline"]) == (6, None, 9999)
    assert history.samples["hospital"]
    assert 2.97 < spent(tmp_path) == history.privacy["epsilon"] <= 3


def test_a_run_that_is_killed_before_its_first_checkpoint_gets_its_reservation_back(tmp_path, monkeypatch):
    job, path = table_job(SEVEN), tmp_path / "run.safetensors"
    killed = hospital(tmp_path, EIGHT)
    monkeypatch.setattr(killed, "_prepare", lambda *arguments: 1 / 0)
    monkeypatch.setattr(killed, "leave", lambda: None)
    with pytest.raises(RunFailed):
        federate(job, killed, tmp_path / "one", checkpoint=Checkpoint(path, job))
    assert Ledger(tmp_path / "state", "seizure").reserved()
    assert federate(
        job, hospital(tmp_path, EIGHT, job_id="two"), tmp_path / "two", checkpoint=Checkpoint(path, job)
    ).test


def test_a_site_that_lost_its_paid_test_does_not_hold_up_the_other(tmp_path):
    sites = [hospital(tmp_path / name, BUDGET, name=name) for name in "ab"]

    def ask_again(site, asked, reply):
        if not (site == "b" and asked.is_final):
            return reply
        shutil.rmtree(tmp_path / "b" / "state" / "replies")
        return sites[1].answer(asked)

    history = federate(table_job(PRIVATE), sites, tmp_path / "run", ask_again)
    assert (history.status, list(history.test.sites), "[plan]" in history.missing["b"]) == ("completed", ["a"], True)


def test_a_completed_private_run_spends_again_only_under_a_new_name(tmp_path):
    def attempt(job, out):
        checkpoint = Checkpoint(tmp_path / f"{job.run_name}.safetensors", job)
        return federate(job, hospital(tmp_path, EIGHT), tmp_path / out, checkpoint=checkpoint)

    job = table_job(PRIVATE)
    first, lines = attempt(job, "first"), len(audit_of(tmp_path))
    again = attempt(job, "again")
    assert (again.run, again.test, len(audit_of(tmp_path))) == (first.run, first.test, lines)
    assert (tmp_path / "again/model.safetensors").read_bytes() == (tmp_path / "first/model.safetensors").read_bytes()
    with pytest.raises(UserError, match="new name to spend again"):
        attempt(job.changed({"lr": 0.1}), "changed")
    assert spent(tmp_path) <= 3
    attempt(job.changed({"run": "second"}), "second")
    assert spent(tmp_path) > 4


@pytest.mark.parametrize("how", ["listed", "removed"])
def test_a_patient_who_leaves_in_the_middle_of_a_run_is_not_in_the_next_request(how, tmp_path):
    site, everyone = hospital(tmp_path), with_weights(table_job(), score="all")
    assert site.answer(everyone).scores["samples"].sum() == 300
    if how == "listed":
        (tmp_path / "withdrawn.txt").write_text("29\n")
    else:
        np.savez(tmp_path / "t.npz", **{name: rows[:290] for name, rows in np.load(tmp_path / "t.npz").items()})
    assert site.answer(everyone).scores["samples"].sum() == 290
    (tmp_path / "withdrawn.csv").write_text("28\n")
    assert code_of(site.answer(everyone)) == "data"

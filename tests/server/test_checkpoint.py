import pytest

from fedward.core.errors import RunFailed, UserError
from fedward.core.model_file import read_model
from fedward.server.state import Checkpoint
from helpers import assert_same_weights, last_weights, read_metrics, run_loop, table_job, write_table

JOB = table_job(strategy="fedyogi", rounds=5)


@pytest.fixture
def attempt(tmp_path):
    tables = {name: write_table(tmp_path / f"{name}.npz", seed=seed) for seed, name in enumerate("abc")}

    def run(name, job=JOB, fails_at=None, sites="abc", store="run"):
        def tamper(site, request, reply):
            return None if (request.round, request.score) == fails_at else reply

        checkpoint = Checkpoint(tmp_path / f"{store}.safetensors", job)
        return run_loop(job, {site: tables[site] for site in sites}, tmp_path / name, tamper, checkpoint=checkpoint)

    return run


@pytest.mark.parametrize("fails_at", [(1, None), (4, "validation")])
def test_a_resumed_run_equals_an_unbroken_one(fails_at, attempt, tmp_path):
    whole = attempt("whole", store="other")
    with pytest.raises(RunFailed) as failure:
        attempt("first", fails_at=fails_at)
    assert failure.value.resumable
    assert read_metrics(tmp_path / "first" / "run")["status"] == "failed"
    resumed = attempt("second", JOB.changed({"deadline": 999}))
    assert resumed.federation.asked[1]["a"].round == fails_at[0]
    assert_same_weights(last_weights(resumed), last_weights(whole))
    assert_same_weights(*(read_model(tmp_path / name / "run")[0] for name in ("second", "whole")))
    assert [record.validation for record in resumed.history.rounds] == [r.validation for r in whole.history.rounds]
    assert (resumed.history.test, resumed.history.resumed_after) == (whole.history.test, [fails_at[0] - 1])


def test_a_changed_job_is_refused_and_the_checkpoint_stays(attempt, tmp_path):
    with pytest.raises(RunFailed):
        attempt("first", fails_at=(3, "validation"))
    before = (tmp_path / "run.safetensors").read_bytes()
    with pytest.raises(UserError, match="started with another lr"):
        attempt("second", JOB.changed({"lr": 0.5}))
    assert (tmp_path / "run.safetensors").read_bytes() == before
    (tmp_path / "run.safetensors").write_bytes(before[:-9])
    with pytest.raises(UserError, match="damaged"):
        attempt("third")


def test_the_same_job_gets_a_completed_run_back_and_another_takes_its_name(attempt):
    done, again = attempt("first"), attempt("second", JOB.changed({"deadline": 99}))
    assert (again.federation.asked, again.history.run, again.history.test) == ([], done.history.run, done.history.test)
    other = attempt("third", JOB.changed({"rounds": 1})).history
    assert (other.run != done.history.run, other.resumed_after, len(other.rounds)) == (True, [], 1)


def test_a_run_keeps_the_settings_that_it_began_with(attempt, monkeypatch):
    whole = attempt("whole", store="other")
    with pytest.raises(RunFailed):
        attempt("first", fails_at=(3, "validation"))
    monkeypatch.setattr(type(JOB), "MOMENTUM", 0.1)
    assert_same_weights(last_weights(attempt("second")), last_weights(whole))


def test_a_site_that_comes_later_is_taken_in(attempt):
    with pytest.raises(RunFailed):
        attempt("first", fails_at=(3, "validation"), sites="ab")
    assert [len(record.sites) for record in attempt("second").history.rounds] == [2, 2, 3, 3, 3]

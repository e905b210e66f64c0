from dataclasses import replace

import pytest

from fedward.core.messages import Failure, Spread
from fedward.core.messages import Test as Scored
from fedward.site.patient_scores import PatientScores
from fedward.study.comparing import measure
from fedward.tasks import get_task
from helpers import run_loop, table_job, write_table


@pytest.fixture
def tables(tmp_path):
    return {name: write_table(tmp_path / f"{name}.npz", 60, seed=seed, shift=1) for seed, name in enumerate("ab")}


def kept(files):
    return [PatientScores.load(get_task("seizure"), path) for path in sorted(files)]


def pooled(parts):
    named = [replace(own, patients=[f"{n}/{name}" for name in own.patients]) for n, own in enumerate(parts)]
    return measure([PatientScores.joined(named)])


def test_the_sites_sums_give_the_intervals_of_the_pooled_patients(tables, tmp_path):
    first = run_loop(table_job(rounds=1, local_epochs=1), tables, tmp_path)
    files = set(tmp_path.glob("state/*/scores/*"))
    second = run_loop(table_job(baseline=dict.fromkeys("ab", first.history.run)), tables, tmp_path)
    before, after = pooled(kept(files)), pooled(kept(set(tmp_path.glob("state/*/scores/*")) - files))
    for found, expected in (
        (second.history.intervals, after.figures()),
        (second.history.difference, after.minus(before)),
    ):
        for name, own in expected.items():
            assert own.patients >= 5
            assert found.pooled[name].model_dump() == pytest.approx(own.model_dump(), abs=1e-3)


def test_a_real_site_sends_three_numbers_for_a_figure_and_none_for_four_patients(tmp_path):
    for count, is_sent in ((60, True), (12, False)):
        loop = run_loop(table_job(), {"a": write_table(tmp_path / f"{count}.npz", count)}, tmp_path / str(count))
        site, request = loop.federation.sites["a"], loop.federation.asked[-1]["a"]
        site.workload.placement = replace(site.workload.placement, simulated=False)
        reply = site.answer(request)
        assert (isinstance(reply, Spread), reply.totals) == (True, {})
        assert (loop.history.intervals.pooled["auroc"].patients >= 5) == bool(reply.moments) == is_sent
        assert all(set(own) == {"patients", "total", "squares"} for own in reply.model_dump()["moments"].values())


def test_a_private_run_keeps_no_scores_and_gives_no_spread(tables, tmp_path):
    loop = run_loop(table_job({"epsilon": 8}), tables, tmp_path)
    asked = loop.federation.asked[0]["a"].model_copy(update={"tests": {"model": Scored(run=loop.history.run)}})
    assert (loop.history.intervals, list(tmp_path.glob("state/*/scores"))) == (None, [])
    assert loop.federation.sites["a"].answer(asked) == Failure(code="job")

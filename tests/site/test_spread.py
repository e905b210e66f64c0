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
    files = set(tmp_path.glob("state/*/scores/*/*.safetensors"))
    second = run_loop(table_job(baseline=dict.fromkeys("ab", first.history.run)), tables, tmp_path)
    before, after = pooled(kept(files)), pooled(kept(set(tmp_path.glob("state/*/scores/*/*.safetensors")) - files))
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


def test_a_site_answers_for_one_pool_only_and_none_that_lacks_its_own_sums(tables, tmp_path):
    loop = run_loop(table_job(), tables, tmp_path)
    site, request = loop.federation.sites["a"], loop.federation.asked[-1]["a"]

    def scopes(factor):
        pool = {name: factor * values for name, values in request.tests["model"].pooled.items()}
        reply = site.answer(request.model_copy(update={"tests": {"model": Scored(run=request.run, pooled=pool)}}))
        return {key.split("/")[0] for key in reply.moments}

    assert (scopes(1), scopes(2)) == ({"site", "pooled"}, {"site"})
    next(tmp_path.glob("state/a/scores/*/*.pool")).unlink()
    assert (scopes(0.1), scopes(2)) == ({"site"}, {"site", "pooled"})


def test_kept_scores_obey_a_tightened_policy_and_leave_with_a_patient(tables, tmp_path):
    loop = run_loop(table_job(), tables, tmp_path)
    site = loop.federation.sites["a"]
    recall = loop.federation.asked[0]["a"].model_copy(update={"tests": {"baseline": Scored(run=loop.history.run)}})
    assert site.answer(recall).totals
    site.workload.placement = replace(site.workload.placement, least_patients=20)
    assert site.answer(recall).totals == {}
    write_table(tables["a"], 10)
    run_loop(table_job(), tables, tmp_path)
    assert [len(list(tmp_path.glob(f"state/{name}/scores/*/*.safetensors"))) for name in "ab"] == [1, 2]


def test_scoring_all_does_not_show_one_training_patient_by_subtraction(tables, tmp_path):
    loop = run_loop(table_job(), tables, tmp_path)
    site, everything = loop.federation.sites["a"], loop.federation.asked[-2]["a"].model_copy(update={"score": "all"})
    site.workload.placement = replace(site.workload.placement, least_patients=3)
    assert site.answer(everything).scores["samples"].sum() == 600
    for record in site.workload.parts["train"][1:]:
        record.labels[:] = 0
    assert site.workload.parts["train"][0].labels.any()
    assert site.answer(everything).scores["samples"].sum() == 0


def test_each_sites_own_run_can_be_the_baseline_of_a_pooled_difference(tables, tmp_path):
    alone = {site: run_loop(table_job(sites=[site]), tables, tmp_path).history.run for site in tables}
    assert run_loop(table_job(baseline=alone), tables, tmp_path).history.difference.pooled["auroc"].low is not None

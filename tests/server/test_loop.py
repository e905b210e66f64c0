import gc
import tracemalloc

import numpy as np
import pytest

from fedward.core.errors import RunFailed
from fedward.core.job import STRATEGY_NAMES
from fedward.core.messages import Done, Failure, Request, Result, Summary
from fedward.core.model_file import read_model
from fedward.server.inbox import Inbox, Spooled
from fedward.server.roster import sample_sites
from fedward.strategies.averaging import weighted_mean
from fedward.tasks import get_task
from helpers import assert_same_weights, first, last_weights, make_loop, read_metrics, run_loop, tiny_job

HEAD = "head.weight"
SPOILERS = {
    "not finite": lambda weights: weights | {HEAD: weights[HEAD] * np.nan},
    "not finite in": lambda weights: weights | {HEAD: weights[HEAD] + np.inf},
    "wrong shape": lambda weights: weights | {HEAD: weights[HEAD][0]},
    "wrong shape or type": lambda weights: weights | {HEAD: weights[HEAD].astype(np.float64)},
    "other tensors": lambda weights: weights | {"extra": weights[HEAD]},
    "other tensors than": lambda weights: None,
}


def spoiling(spoil):
    def tamper(site, request, reply):
        bad = site == "site-3" and request.train
        return reply.model_copy(update={"weights": spoil(reply.weights)}) if bad else reply

    return tamper


def scripted_dice(dice):
    """Replaces the validation scores with `dice(site, round)` on one image. None keeps the site silent."""

    def tamper(site, request, reply):
        if request.score != "validation":
            return reply
        value, one = dice(site, request.round - 1), np.eye(5)[1]
        scores = {"samples": one, "dice": one * (value or 0), "iou": one * 0}
        return None if value is None else reply.model_copy(update={"scores": scores})

    return tamper


@pytest.fixture(scope="module")
def two_site_weights(polyp_sites, tmp_path_factory):
    return last_weights(run_loop(tiny_job(), first(polyp_sites, 2), tmp_path_factory.mktemp("two")))


@pytest.mark.parametrize("fault", SPOILERS)
def test_a_bad_update_is_recorded_and_never_reaches_the_model(fault, polyp_sites, two_site_weights, tmp_path):
    loop = run_loop(tiny_job(), first(polyp_sites, 3), tmp_path, spoiling(SPOILERS[fault]))
    assert_same_weights(last_weights(loop), two_site_weights)
    for record in read_metrics(tmp_path / "run")["rounds"]:
        assert record["sites"] == ["site-1", "site-2"]
        assert fault in record["dropped"]["site-3"]


def test_order_of_arrival_does_not_matter(polyp_sites, tmp_path):
    job = tiny_job(strategy="fedyogi")
    forward, backward = (run_loop(job, polyp_sites, tmp_path / str(way), reverse=way) for way in (False, True))
    assert_same_weights(last_weights(forward), last_weights(backward))
    assert forward.history.test == backward.history.test


@pytest.mark.parametrize("weighting", ["samples", "equal"])
def test_fedavg_is_the_weighted_mean(weighting, polyp_sites, tmp_path):
    updates = {}

    def keep(site, request, reply):
        if isinstance(reply, Summary):
            return reply.model_copy(update={"samples": reply.samples | {"train": {"site-1": 10, "site-2": 30}[site]}})
        updates.setdefault(site, reply.weights)
        return reply

    loop = run_loop(tiny_job(rounds=1, weighting=weighting), first(polyp_sites, 2), tmp_path, keep)
    share = 0.25 if weighting == "samples" else 0.5
    expected = share * updates["site-1"][HEAD] + (1 - share) * updates["site-2"][HEAD]
    np.testing.assert_allclose(last_weights(loop)[HEAD], expected, atol=1e-7)


def test_fedprox_without_mu_is_fedavg(polyp_sites, two_site_weights, tmp_path):
    plain, pulled = (
        last_weights(run_loop(tiny_job(strategy="fedprox", mu=mu), first(polyp_sites, 2), tmp_path / str(mu)))
        for mu in (0, 10)
    )
    assert_same_weights(plain, two_site_weights)
    assert not np.array_equal(pulled[HEAD], plain[HEAD])


@pytest.mark.parametrize("strategy", STRATEGY_NAMES)
def test_batchnorm_variances_stay_positive(strategy, polyp_sites, tmp_path):
    # Stepped like a parameter, a variance that shrinks from 1 would overshoot zero at this server_lr.
    job = tiny_job(strategy=strategy, model="caranet", backbone="test_resnet", server_lr=2, tau=1e-4, rounds=1)
    weights = last_weights(run_loop(job, first(polyp_sites, 2), tmp_path))
    variances = np.concatenate([array for name, array in weights.items() if name.endswith("running_var")])
    assert 0 < variances.min() < 0.9
    assert {array.dtype.kind for name, array in weights.items() if name.endswith("num_batches_tracked")} == {"i"}


def test_below_quorum_the_run_fails_and_keeps_its_best_model(polyp_sites, tmp_path):
    def tamper(site, request, reply):
        return None if site == "site-2" and request.round == 3 else reply

    with pytest.raises(RunFailed, match=r"1 of 2 sites .* round 3.* site-2: it missed the deadline"):
        run_loop(tiny_job(rounds=4), first(polyp_sites, 2), tmp_path, tamper)
    metrics = read_metrics(tmp_path / "run")
    assert (metrics["status"], metrics["test"], metrics["best_round"]) == ("failed", None, 1)
    assert read_model(tmp_path / "run")[1].status == "failed"
    assert "did not complete" in (tmp_path / "run" / "report.html").read_text()


def test_a_site_that_is_not_ready_stops_the_run_unless_the_quorum_allows(polyp_sites, tmp_path):
    def tamper(site, request, reply):
        return Failure(code="data") if site == "site-3" else reply

    with pytest.raises(RunFailed, match="site-3: its data cannot be used"):
        run_loop(tiny_job(), first(polyp_sites, 3), tmp_path / "all", tamper)
    history = run_loop(tiny_job(quorum=2), first(polyp_sites, 3), tmp_path / "two", tamper).history
    assert (history.status, list(history.absent), list(history.test.sites)) == (
        "completed",
        ["site-3"],
        ["site-1", "site-2"],
    )


def test_early_stopping_tests_the_best_round_once(polyp_sites, tmp_path):
    dice = {1: 0.5, 2: 0.7, 3: 0.6, 4: 0.7, 5: 0.9}
    tamper = scripted_dice(lambda site, number: dice[number])
    loop = run_loop(tiny_job(rounds=9, patience=2), first(polyp_sites, 1), tmp_path, tamper)
    assert (loop.history.best_round, len(loop.history.rounds), bool(loop.history.stopped)) == (2, 4, True)
    requests = [asked["site-1"] for asked in loop.federation.asked if not asked["site-1"].tests]
    assert [request.score for request in requests] == [None, None, *["validation"] * 4, "test"]
    after_round_two = requests[3].weights
    assert_same_weights(requests[-1].weights, after_round_two)
    assert_same_weights(read_model(tmp_path / "run")[0], after_round_two)


def test_a_round_cannot_win_because_a_hard_site_was_away(polyp_sites, tmp_path):
    def dice(site, number):
        return ({1: 0.1, 2: None} if site == "site-3" else {1: 0.9, 2: 0.8})[number]

    history = run_loop(tiny_job(), first(polyp_sites, 3), tmp_path, scripted_dice(dice)).history
    assert history.rounds[1].validation.pooled["dice"] > history.rounds[0].validation.pooled["dice"]
    assert history.best_round == 1


def test_sampled_sites_train_and_all_validate(polyp_sites, tmp_path):
    job = tiny_job(site_fraction=0.5, rounds=4)
    history = run_loop(job, polyp_sites, tmp_path).history
    assert [record.sites for record in history.rounds] == [sample_sites(job, polyp_sites, n) for n in range(1, 5)]
    assert {len(record.sites) for record in history.rounds} == {2}
    assert len({tuple(record.sites) for record in history.rounds}) > 1
    assert all(len(record.validation.sites) == 4 for record in history.rounds)


def test_without_validation_data_the_model_is_the_last_rounds_and_the_report_says_so(polyp_sites, tmp_path):
    def tamper(site, request, reply):
        blank = get_task("polyp").blank_scores()
        return reply.model_copy(update={"scores": blank}) if request.score == "validation" else reply

    assert run_loop(tiny_job(rounds=3), first(polyp_sites, 1), tmp_path, tamper).history.best_round == 3
    assert "No round could be validated" in (tmp_path / "run" / "report.html").read_text()


def test_a_late_site_costs_one_deadline_and_gets_it_back_by_answering(polyp_sites, tmp_path):
    def tamper(site, request, reply):
        return None if site == "site-3" and request.train and request.round in (2, 3) else reply

    loop = run_loop(tiny_job(rounds=5, deadline=1000), first(polyp_sites, 3), tmp_path, tamper)
    assert [asked["site-3"].seconds == 1000 for asked in loop.federation.asked[1:6]] == [True, True, False, False, True]
    assert [len(record.sites) for record in loop.history.rounds] == [3, 2, 2, 3, 3]


def test_server_memory_is_flat_and_holds_no_model_per_site(polyp_sites, tmp_path):
    job = tiny_job(model="unet", rounds=6)
    loop = make_loop(job, first(polyp_sites, 1), tmp_path)
    summary = loop.federation.sites["site-1"].answer(Request(run="run", job=loop.history.job, seconds=60))
    held, bare = [], {"admit": Done(), "prepare": Done(), "work": summary}

    class Echo:
        def site_names(self):
            return [f"site-{index}" for index in range(16)]

        def ask(self, inbox):
            for site, request in inbox.requests.items():
                copy = {name: array.copy() for name, array in (request.weights or {}).items()}
                scores = dict.fromkeys(("samples", "dice", "iou"), np.ones(5))
                inbox.accept(site, Result(scores=scores, loss=1, weights=copy) if copy else bare[request.stage])
            inbox.close()
            gc.collect()
            held.append(tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, numpy_domain)]))

    numpy_domain = np.lib.tracemalloc_domain
    loop.federation = Echo()
    loop.task.build_model(job)  # imports MONAI, which is slow under tracing
    tracemalloc.start()
    try:
        loop.run()
    finally:
        tracemalloc.stop()
    model_bytes = sum(array.nbytes for array in loop.state.best.weights.values())
    models_held = [sum(trace.size for trace in snapshot.traces) / model_bytes for snapshot in held]
    assert 1 < max(models_held) < 3.5
    assert models_held[8] == pytest.approx(models_held[5], abs=0.1)


def test_spooled_updates_average_like_those_in_memory():
    rng = np.random.default_rng(0)
    updates = {site: {"w": rng.normal(size=(3, 2)).astype(np.float32)} for site in "abc"}
    spooled = {site: Spooled(update) for site, update in updates.items()}
    shares = {"a": 1, "b": 2, "c": 4}
    np.testing.assert_array_equal(weighted_mean("w", spooled, shares), weighted_mean("w", updates, shares))


def test_late_repeated_and_unasked_replies_are_ignored():
    request = Request(run="run", job={}, seconds=1)
    summary = Summary(samples={"train": 1, "validation": 1, "test": 1})
    inbox = Inbox({"a": request, "b": request}, {})
    assert [inbox.accept(site, summary) for site in "aac"] == [True, False, False]
    inbox.close()
    assert not inbox.accept("b", summary)
    assert (list(inbox.summaries), list(inbox.dropped)) == (["a"], ["b"])

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants import RDPAccountant

from fedward.core.privacy import Privacy
from fedward.privacy.accounting import ORDERS, Charge, epsilon
from fedward.privacy.ledger import Ledger
from fedward.privacy.plan import make_plan
from fedward.privacy.policy import Policy


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "expected"),
    [(1.1, 256 / 60000, 14_062, 2.597), (1, 0.01, 1000, 2.101), (0.5, 1, 5, 30.1), (0.005, 1, 5, 110_000)],
)
def test_reference_values(noise, rate, steps, expected, fedward):
    options = ["--noise", noise, "--sample-rate", rate, "--steps", steps, "--delta", 1e-5, "--json"]
    assert json.loads(fedward("privacy", "plan", *options)[1])["epsilon"] == pytest.approx(expected, rel=1.5e-3)


@pytest.mark.parametrize(("noise", "expected"), [(0.5, 30.1), (0.005, 110_000)])
def test_the_pain_studys_noise_shows_its_true_epsilon(noise, expected):
    assert make_plan(Privacy(unit="site", noise=noise), 5).epsilon == pytest.approx(expected, rel=1.5e-3)


@settings(max_examples=6)
@given(
    st.sampled_from([0.05, 1, 8, 300]),
    st.sampled_from(["record", "site"]),
    st.integers(1, 40),
    st.sampled_from([0, 0.3]),
)
def test_a_target_is_met_over_the_whole_run_with_its_statistics(target, unit, rounds, share):
    plan = make_plan(Privacy(unit=unit, epsilon=target, sample_rate=0.02, statistics_share=share), rounds)
    assert 0.95 * target < plan.epsilon <= target
    assert {charge.purpose for charge in plan.statistics} == ({"summary", "validation", "test"} if share else set())
    assert not share or max(plan.validated_rounds) == rounds


@pytest.mark.parametrize("changes", [{"noise": 5, "delta": 0.01}, {"noise": 1e5}])
def test_much_noise_still_gives_a_plan(changes):
    assert make_plan(Privacy(sample_rate=0.001, **changes), 1).epsilon < 0.1


def test_a_plan_says_when_patients_are_too_few(fedward):
    status, output, _ = fedward("privacy", "plan", "--epsilon", 3, "--steps", 20, "--patients", 12, "--json")
    facts = json.loads(output)
    assert (status, facts["enough"], "too few" in facts["verdict"]) == (0, False, True)
    assert facts["noise"] == pytest.approx(6.7, abs=0.05)
    assert json.loads(fedward("privacy", "plan", "pain-fedavg-dp", "--patients", 900, "--json")[1])["enough"]


def test_many_rounds_over_jobs_and_restarts_equal_one_accountant(tmp_path):
    reference = RDPAccountant()
    for run, noise, rate, steps in [
        ("a", 1.2, 0.01, 30),
        ("b", 4.0, 1.0, 1),
        ("a", 1.2, 0.01, 30),
        ("c", 0.9, 0.03, 7),
    ] * 5:
        Ledger(tmp_path, "data").charge(run, [Charge("training", "patient", noise, rate, steps)], Policy())
        for _ in range(steps):
            reference.step(noise_multiplier=noise, sample_rate=rate)
    expected = reference.get_epsilon(1e-5, alphas=ORDERS.tolist())
    assert epsilon(Ledger(tmp_path, "data").charges(), "patient", 1e-5) == pytest.approx(expected, rel=1e-9)


def test_units_are_totalled_apart():
    def totals(unit):
        return [epsilon([Charge("", unit, 2.0)], each, 1e-5) for each in ("record", "patient", "site")]

    alone = totals("record")[0]
    assert totals("site") == [alone] * 3
    assert totals("record") == [alone, math.inf, math.inf]
    assert totals("patient")[1:] == [alone, math.inf]
    # Swapping a patient moves the sum by twice the clip, which is the same as half the noise.
    assert epsilon([Charge("", "record", 1.0)], "record", 1e-5) <= totals("patient")[0] < 3 * alone
    assert totals(None) == [math.inf] * 3

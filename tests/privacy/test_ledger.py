import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedward.privacy.accounting import Charge, epsilon
from fedward.privacy.ledger import DamagedLedger, Ledger, OverBudget
from fedward.privacy.policy import Policy

STEP = Charge("training", "patient", 5.0)


def test_jobs_at_once_lose_no_charge_and_never_pass_the_budget(tmp_path):
    policy = Policy(unit="patient", epsilon=epsilon([STEP] * 25, "patient", 1e-5) + 1e-9)

    def spend(run):
        try:
            Ledger(tmp_path, "data").charge(f"run{run % 4}", [STEP], policy)
        except OverBudget:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(spend, range(40))) == 25
    assert sum(charge.steps for charge in Ledger(tmp_path, "data").charges()) == 25


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text(path.read_text()[:-20]),
        lambda path: path.write_text(path.read_text().replace("5.0", "9.0")),
        lambda path: path.write_text(path.read_text().replace('"format": 1', '"format": 2')),
        lambda path: path.unlink(),
        lambda path: shutil.rmtree(path.parent),
    ],
)
def test_a_damaged_ledger_stops_the_site_and_is_never_reset(damage, tmp_path):
    ledger = Ledger(tmp_path, "data")
    ledger.charge("run", [STEP], Policy())
    damage(ledger.path)
    for _ in range(2):
        with pytest.raises(DamagedLedger):
            Ledger(tmp_path, "data").charge("run", [STEP], Policy())


def test_a_release_without_privacy_leaves_no_budget(tmp_path):
    Ledger(tmp_path, "data").charge("plain", [Charge("all", None)], Policy())
    with pytest.raises(OverBudget):
        Ledger(tmp_path, "data").check("run", [STEP], Policy(unit="patient", epsilon=1e6), None)
    Ledger(tmp_path, "other").check("run", [STEP], Policy(unit="patient", epsilon=1), None)


def test_a_budget_is_counted_at_one_order_that_is_chosen_before_its_first_release(tmp_path):
    policy, first = Policy(unit="patient", epsilon=3), Charge("test", "patient", 100.0)
    steep = Charge("training", "patient", 0.7, 0.002, 1000)  # it fits only at low orders
    assert epsilon([first, steep], "patient", 1e-5) < 3
    Ledger(tmp_path, "chosen after").charge("first", [first], policy)
    with pytest.raises(OverBudget):
        Ledger(tmp_path, "chosen after").charge("second", [steep], policy)
    Ledger(tmp_path, "chosen before").reserve("second", "job", [steep], policy, hides_patients=False)
    for run, charge in (("first", first), ("second", steep)):
        Ledger(tmp_path, "chosen before").charge(run, [charge], policy)

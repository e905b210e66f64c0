import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.core.errors import UserError
from fedward.site.splits import SIDES, split_records
from fedward.tasks.data import Record


def record(patient, image):
    return Record(None, 1, str(patient), (f"pixels:{image}",))


def sides_by_key(records, folder, secret=b"secret"):
    found = {}
    for side, part in split_records(records, secret, 0.15, 0.15, folder).items():
        for key in (key for member in part for key in member.keys):
            assert found.setdefault(key, side) == side, f"{key} is on two sides"
    return found


@given(st.lists(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 30)), min_size=1), min_size=1, max_size=4))
def test_nothing_is_on_two_sides_or_changes_side_as_data_grows(tmp_path_factory, arrivals):
    folder, records, earlier = tmp_path_factory.mktemp("split"), [], {}
    for arrival in arrivals:
        records += [record(*pair) for pair in arrival]
        now = sides_by_key(records, folder)
        assert earlier.items() <= now.items()
        earlier = now


@given(st.integers(1, 8), st.binary(min_size=1))
def test_a_small_site_fills_its_sides_in_order_of_need(tmp_path_factory, patients, secret):
    sides = sides_by_key([record(n, n) for n in range(patients)], tmp_path_factory.mktemp("split"), secret)
    assert set(sides.values()) == set(SIDES[:patients])


def test_shares_follow_the_fractions_and_sides_the_secret(tmp_path):
    records = [record(n, n) for n in range(3000)]
    parts = split_records(records, b"one", 0.1, 0.2, tmp_path)
    assert [len(parts[side]) / 3000 for side in SIDES] == pytest.approx([0.7, 0.1, 0.2], abs=0.025)
    assert parts == {
        side: part[::-1] for side, part in split_records(records[::-1], b"one", 0.1, 0.2, tmp_path / "b").items()
    }
    assert parts != split_records(records, b"two", 0.1, 0.2, tmp_path)


def test_a_duplicate_across_sides_costs_only_itself(tmp_path):
    records = [record(n, n) for n in range(3)]
    sides_by_key(records, tmp_path)
    grown = [*records, record(1, 0), record(0, "new"), record(1, "newer")]
    assert sum(map(len, split_records(grown, b"secret", 0.15, 0.15, tmp_path).values())) == 5


def test_letter_case_does_not_make_a_second_patient(tmp_path):
    records = [record(f"{prefix}{n}", f"{prefix}{n}") for n in range(30) for prefix in "pP"]
    for part in split_records(records, b"secret", 0.15, 0.15, tmp_path).values():
        assert len(part) == 2 * len({member.patient.lower() for member in part})


def test_the_stored_split_names_nobody_and_is_never_reset(tmp_path):
    records = [record(f"patient-{n}", n) for n in range(5)]
    sides_by_key(records, tmp_path)
    (stored,) = tmp_path.glob("*.json")
    assert "patient" not in stored.read_text()
    stored.write_text(stored.read_text()[:20])
    with pytest.raises(UserError, match="damaged"):
        sides_by_key(records, tmp_path)

"""No refusal, count or difference between two jobs shows one patient."""

import numpy as np
import pytest

from fedward.core.messages import Test as Scored
from fedward.site.small_groups import strata_of
from fedward.site.splits import split_independently
from fedward.tasks.data import Record
from fedward.tasks.synthetic import write_site
from helpers import table_job, write_table
from hospitals import BUDGET, OPEN, PRIVATE, code_of, federate, hospital, request, sides_of, training, with_weights

pytestmark = pytest.mark.usefixtures("unpadded")
RECORD = PRIVATE | {"unit": "record", "epsilon": 8}
BARE_UPDATES = {"unit": "site", "noise": 0}
EMPTYING = {"interictal_margin_minutes": 10_000, "preictal_minutes": 0.01}
LISTED = {"labelling": {key: [value] for key, value in EMPTYING.items()}}
SECRET = bytes(32)


def with_secret(folder):
    (folder / "state").mkdir(parents=True)
    (folder / "state" / "split-secret").write_bytes(SECRET)


def ids_on(side, count):
    """Ids that the hash alone puts on that side."""
    parts = split_independently([Record(None, 1, str(number)) for number in range(500)], SECRET, 0.15, 0.15)
    return [int(record.patient) for record in parts[side][:count]]


def write_patients(folder, positives, rows=200):
    """`positives` gives each patient's share of positive rows."""
    labels = np.concatenate([np.arange(rows) < share * rows for share in positives.values()]).astype(int)
    features = np.random.default_rng(0).normal(size=(len(labels), 3))
    np.savez(folder / "t.npz", patient=np.repeat(list(positives), rows), label=labels, features=features)


@pytest.mark.parametrize(("policy", "privacy"), [(BUDGET | LISTED, PRIVATE | {"epsilon": 0.1}), (OPEN, None)])
def test_no_labelling_makes_a_site_refuse(policy, privacy, tmp_path):
    write_site("seizure", tmp_path / "eeg", 0, 0, patients=4)
    for least, code in ((4, None), (5, "few_patients")):
        site = hospital(tmp_path, policy | {"min_patients": least}, {"seizure": "eeg"})
        for number, labelling in enumerate(({}, EMPTYING)):
            assert code_of(site.answer(request(table_job(privacy, **labelling), f"run-{least}-{number}"))) == code
        assert code or len({record.patient for record in site.workload.records("all")}) < 4


def test_under_record_a_side_of_one_patient_is_withheld(tmp_path):
    with_secret(tmp_path)
    write_patients(tmp_path, dict.fromkeys([*ids_on("train", 5), *ids_on("test", 1)], 0.3), rows=5000)
    site = hospital(tmp_path, {"unit": "record", "epsilon": 20, "min_patients": 5})
    scores = site.answer(with_weights(table_job(RECORD), score="test")).scores
    assert abs(scores["samples"]).max() < 100
    assert site.answer(request(table_job(RECORD))).samples["train"] == pytest.approx(25_000, abs=100)


@pytest.mark.parametrize("privacy", [PRIVATE, RECORD, {"unit": "site", "noise": 1e6}])
def test_under_a_budget_a_job_takes_only_a_labelling_that_the_admin_has_listed(privacy, tmp_path):
    def answer(labelling, margin):
        site = hospital(tmp_path, {"unit": "record", "epsilon": 100, "labelling": labelling})
        return code_of(site.answer(request(table_job(privacy, interictal_margin_minutes=margin), f"run-{margin}")))

    listed = {"interictal_margin_minutes": [5, 240]}
    assert [answer({}, 5), answer(listed, 6)] == ["labelling"] * 2
    assert not (tmp_path / "state" / "cache").exists()
    assert [answer({}, 60), answer(listed, 60), answer(listed, 5)] == [None] * 3


@pytest.mark.parametrize(
    ("labelling", "message"),
    [({"preictal": [10]}, "Did you mean 'preictal_minutes'"), ({"preictal_minutes": ["ten"]}, "valid number")],
)
def test_a_mistake_in_the_listed_labellings_is_named(labelling, message, tmp_path):
    assert code_of(hospital(tmp_path, BUDGET | {"labelling": labelling}).answer(request(table_job()))) == "settings"
    assert message in (tmp_path / "state" / "errors.log").read_text()


@pytest.mark.parametrize("privacy", [None, RECORD])
@pytest.mark.parametrize("with_positives", [1, 3])
def test_a_class_of_too_few_patients_is_not_counted(privacy, with_positives, tmp_path):
    with_secret(tmp_path)
    sides = [ids_on(side, 6) for side in ("train", "validation", "test")]
    shares = {patient: 0.3 * (index < with_positives) for ids in sides for index, patient in enumerate(ids)}
    write_patients(tmp_path, shares)
    site, is_sent = hospital(tmp_path), with_positives == 3
    statistics = site.answer(request(table_job(privacy))).statistics
    assert ("bounded" in statistics if privacy else "classes" in statistics) == is_sent
    assert (site.answer(training(table_job(privacy), 1)).loss is not None) == (is_sent and not privacy)
    for side in ("validation", "test"):
        assert site.answer(with_weights(table_job(privacy), score=side)).scores["samples"].any() == is_sent


def test_a_run_goes_on_where_class_counts_are_withheld(tmp_path):
    with_secret(tmp_path)
    ids = [*ids_on("train", 6), *ids_on("validation", 3), *ids_on("test", 3)]
    write_patients(tmp_path, dict.fromkeys(ids, 0) | {ids[0]: 0.3})
    history = federate(table_job(), hospital(tmp_path), tmp_path / "run")
    assert history.status == "completed"
    assert history.classes["hospital"]["preictal"] == 0, "these are the test's"


def test_clips_count_as_strata_too():
    assert strata_of({"samples": np.array([0, 4]), "clip_samples": np.array([1, 0]), "loss": np.ones(2)}) == [
        ("samples", 1),
        ("clip_samples", 0),
    ]


@pytest.mark.parametrize(
    "order", [(None, BARE_UPDATES, PRIVATE), (BARE_UPDATES, None, PRIVATE), (PRIVATE, None, BARE_UPDATES)]
)
def test_every_job_sees_one_split(order, tmp_path):
    with_secret(tmp_path)
    # A job without privacy would fill the short test side from the others.
    write_patients(tmp_path, dict.fromkeys([*ids_on("train", 8), *ids_on("validation", 3), *ids_on("test", 2)], 0.3))
    training_sides = []
    for number, privacy in enumerate(order):
        site = hospital(tmp_path)
        assert site.answer(request(table_job(privacy), f"run-{number}")).kind == "summary"
        training_sides.append(sides_of(site)["train"])
    assert training_sides[0] == training_sides[1] == training_sides[2]
    assert len(training_sides[0]) == (7 if order[0] is None else 8)


def test_repeating_a_test_does_not_free_it_for_another_pool(tmp_path):
    write_table(tmp_path / "t.npz", 100)
    site, test = hospital(tmp_path), with_weights(table_job(), score="test", threshold=0.5)

    def scopes(factor):
        pooled = {name: factor * values for name, values in site.answer(test).scores.items()}
        asked = test.model_copy(update={"weights": None, "tests": {"model": Scored(run="run", pooled=pooled)}})
        return {key.split("/")[0] for key in site.answer(asked).moments}

    assert [scopes(2), scopes(3), scopes(2)] == [{"site", "pooled"}, {"site"}, {"site", "pooled"}]

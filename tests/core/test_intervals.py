import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from fedward.core.intervals import estimate, moments_of
from fedward.site.patient_scores import PatientScores
from fedward.study.comparing import measure
from fedward.tasks import binary, get_task
from fedward.tasks.data import Record
from fedward.tasks.polyp.metrics import unsized

SEIZURE, POLYP = get_task("seizure"), get_task("polyp")


def patients(task, scores, threshold=0.5):
    return PatientScores.of(task, [Record(None, 1, f"p{n}") for n in range(len(scores))], scores, threshold)


@given(st.lists(st.floats(0.3, 0.7), min_size=5, max_size=40).filter(lambda v: np.std(v) > 1e-3), st.integers(0, 40))
def test_for_a_mean_it_is_students_interval_however_the_sites_divide_the_patients(values, cut):
    influence = list(patients(POLYP, [unsized([1, v, v]) for v in values]).influence()["dice"].values())
    mean, parts = np.mean(values), [moments_of(influence[:cut]), moments_of(influence[cut:])]
    gain, share = estimate(mean, parts, least=-1), estimate(mean, parts)
    assert (gain.low, gain.high) == pytest.approx(stats.t.interval(0.95, len(values) - 1, mean, stats.sem(values)))
    on_logits = stats.t.interval(0.95, len(values) - 1, logit(mean), stats.sem(values) / (mean * (1 - mean)))
    assert logit([share.low, share.high]) == pytest.approx(on_logits, abs=1e-9)


def test_more_frames_of_the_same_patients_do_not_narrow_it():
    values = np.linspace(0.5, 0.9, 8)
    few, many = (measure([patients(POLYP, [unsized([n, n * v, n * v]) for v in values])]) for n in (1, 1000))
    assert many.figures()["dice"].low == pytest.approx(few.figures()["dice"].low)


def test_there_is_none_under_five_patients_or_without_every_site():
    assert estimate(0.5, [moments_of([0.1, -0.1, 0.2, -0.2])]).low is None
    assert estimate(0.5, [moments_of([0.1, -0.1, 0.2, -0.2, 0])]).low is not None
    assert estimate(0.5, [moments_of([0.1, -0.1, 0.2, -0.2, 0]), None]).low is None


def test_only_patients_with_a_positive_count_towards_sensitivity():
    rng = np.random.default_rng(0)
    scores = [binary.score_samples(rng.random(30), np.arange(30) % 2 * (n < 3)) for n in range(12)]
    figures = measure([patients(SEIZURE, scores)]).figures()
    assert (figures["sensitivity"].patients, figures["sensitivity"].low) == (3, None)
    assert figures["specificity"].low < figures["specificity"].value


def test_pairing_shows_a_small_steady_gain_that_two_intervals_would_hide():
    values, rng = np.linspace(0.3, 0.9, 12), np.random.default_rng(0)
    worse, better, noisy = (
        measure([patients(POLYP, [unsized([1, v, v]) for v in own])])
        for own in (values, values + rng.uniform(0.01, 0.03, 12), values + 0.02 + 0.1 * (-1) ** np.arange(12))
    )
    assert better.figures()["dice"].low < worse.figures()["dice"].value
    assert (better.minus(worse)["dice"].sign, worse.minus(better)["dice"].sign) == (1, -1)
    assert noisy.minus(worse)["dice"].sign == 0


@given(st.integers(0, 2**32), st.floats(0.02, 0.98))
def test_centring_keeps_every_verdict_and_the_ranking(seed, threshold):
    rng = np.random.default_rng(seed)
    labels = np.arange(400) % 2
    probabilities = rng.beta(1 + labels, 2 - labels)
    scores = SEIZURE.blank_scores() | binary.score_samples(probabilities, labels)
    before, after = SEIZURE.metrics(scores, threshold), patients(SEIZURE, [scores], threshold).metrics
    assert (after["sensitivity"], after["specificity"]) == (before["sensitivity"], before["specificity"])
    assert after["auroc"] == pytest.approx(roc_auc_score(labels, probabilities), abs=1e-3)


def test_the_interval_covers_a_known_auroc():
    rng, labels, hits = np.random.default_rng(0), np.arange(40) % 2, []
    truth = stats.norm.cdf(1 / np.sqrt(2 * (1 + 0.7**2)))
    for _ in range(150):
        logits = labels + rng.normal(size=(20, 40)) + 0.7 * rng.normal(size=(20, 2))[:, labels]
        found = measure([patients(SEIZURE, [binary.score_samples(1 / (1 + np.exp(-x)), labels) for x in logits])])
        hits.append(found.figures()["auroc"].low <= truth <= found.figures()["auroc"].high)
    assert 0.9 <= np.mean(hits) <= 0.99

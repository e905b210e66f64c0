import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as reference

from fedward.core.messages import pool
from fedward.tasks import binary, get_task


@given(st.integers(0, 999), st.floats(-8, 8), st.sampled_from([0.3, 1, 5]), st.floats(0, 3), st.floats(0.05, 0.95))
def test_pooled_metrics_are_scikit_learns_on_the_pooled_scores(seed, centre, spread, separation, prevalence):
    rng = np.random.default_rng(seed)
    labels = (rng.random(3000) < prevalence).astype(int)
    scores = expit(centre + spread * (rng.normal(size=3000) + separation * (labels - 0.5) + np.arange(3000) // 1000))
    pooled = pool(binary.score_samples(*site) for site in zip(np.split(scores, 3), np.split(labels, 3), strict=True))
    threshold = binary.best_threshold(pooled, "balanced accuracy")
    ours, predicted = binary.binary_metrics(pooled, threshold), scores >= threshold
    assert ours["auroc"] == pytest.approx(reference.roc_auc_score(labels, scores), abs=0.001)
    assert ours["auprc"] == pytest.approx(reference.average_precision_score(labels, scores), abs=0.02)
    assert ours["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert ours["sensitivity"] == pytest.approx(reference.recall_score(labels, predicted))
    assert ours["specificity"] == pytest.approx(reference.recall_score(labels, predicted, pos_label=0))
    assert ours["f1"] == pytest.approx(reference.f1_score(labels, predicted))
    assert ours["macro_f1"] == pytest.approx(reference.f1_score(labels, predicted, average="macro"))


def test_a_timid_models_scores_still_rank():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 2000)
    scores = 0.5 + 0.001 * (rng.normal(size=2000) + labels)
    auroc = binary.binary_metrics(binary.score_samples(scores, labels), 0.5)["auroc"]
    assert auroc == pytest.approx(reference.roc_auc_score(labels, scores), abs=0.001)


def test_one_class_leaves_metrics_undefined_and_rounds_still_rank():
    scores = binary.score_samples(np.array([0.0, 0.2, 1.0]), np.zeros(3))
    metrics = binary.binary_metrics(scores, binary.best_threshold(scores, "f1"))
    assert [metrics[name] for name in ("auroc", "auprc", "sensitivity", "f1", "macro_f1")] == [None] * 5
    assert metrics["specificity"] == pytest.approx(2 / 3)
    assert get_task("pain").merit(metrics | {"loss": 0.1}) > get_task("pain").merit(metrics)


@pytest.mark.parametrize("goal", ["f1", "balanced accuracy"])
def test_the_threshold_leaves_one_half_only_as_far_as_the_data_shows(goal):
    def threshold(copies):
        probabilities, labels = np.repeat(
            [[0.1] * 5 + [0.6, 0.95, 0.95] + [0.9] * 6 + [0.05] * 2, [0] * 8 + [1] * 8], copies, 1
        )
        return binary.best_threshold(binary.score_samples(probabilities, labels), goal)

    assert threshold(1) == pytest.approx(0.5, abs=0.001)
    assert threshold(1000) == pytest.approx(0.6, abs=0.002)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from clogcd.metrics.classification import compute_class_aucs, compute_scores


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_compute_scores_matches_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    targets = np.r_[np.arange(class_count), rng.integers(0, class_count, 30)]
    probabilities = softmax(rng.integers(0, 3, (len(targets), class_count)), axis=1)  # with ties
    predicted = probabilities.argmax(axis=1)
    scores = compute_scores(targets, predicted, probabilities, list(map(str, range(class_count))), [])
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        targets, predicted, average="macro", zero_division=0
    )
    expected = {
        "accuracy": metrics.accuracy_score(targets, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, predicted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "paper_f1": 2 * precision * recall / (precision + recall or 1),
        "auc": metrics.roc_auc_score(np.eye(class_count)[targets], probabilities),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["confusion_matrix"] == metrics.confusion_matrix(targets, predicted).tolist()
    assert scores["per_class"]["0"]["specificity"] == pytest.approx(metrics.recall_score(targets != 0, predicted != 0))


def test_compute_class_aucs_matches_scikit_learn_with_weights():
    rng = np.random.default_rng(0)
    targets, weights = rng.integers(0, 3, 60), rng.integers(0, 4, (5, 60)).astype(float)
    probabilities = softmax(rng.integers(0, 4, (60, 4)), axis=1)  # with ties, and a class without images
    expected = [
        [metrics.roc_auc_score(targets == index, probabilities[:, index], sample_weight=row) for index in range(3)]
        + [np.nan]
        for row in weights
    ]
    np.testing.assert_allclose(compute_class_aucs(targets, probabilities, weights), expected)

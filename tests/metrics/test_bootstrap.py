import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from simulation.interval_coverage import Scenario, measure_coverage, sample_groups, sample_probabilities
from sklearn.metrics import balanced_accuracy_score

from clogcd.metrics.bootstrap import bootstrap_intervals, bootstrap_scores, compute_mean_interval
from clogcd.metrics.classification import compute_scores


def compute_intervals(targets, predicted, groups=None):
    groups = np.arange(len(targets)) if groups is None else groups
    return bootstrap_intervals(targets, predicted, np.eye(2)[predicted], groups)


@pytest.mark.parametrize(("correct_count", "copy_count"), [(80, 1), (100, 1), (80, 10)])
def test_accuracy_interval_is_binomial_in_patients(correct_count, copy_count):
    patients = np.repeat(np.arange(100), copy_count)
    targets = patients % 2
    predicted = np.where(patients < correct_count, targets, 1 - targets)
    expected = stats.binomtest(correct_count, 100).proportion_ci()
    assert compute_intervals(targets, predicted, patients)["accuracy"] == pytest.approx(expected, abs=0.01)


def test_accuracy_interval_does_not_infer_independence_from_one_error():
    patients = np.repeat(np.arange(40), 15)
    targets = patients % 2
    predicted = np.r_[1, targets[1:]]
    low, _ = compute_intervals(targets, predicted, patients)["accuracy"]
    assert stats.binomtest(40, 40).proportion_ci().low < low < stats.binomtest(119, 120).proportion_ci().low


@pytest.mark.parametrize("copy_count", [1, 4])
def test_balanced_accuracy_interval_bounds_a_rare_class_without_errors(copy_count):
    patients = np.repeat(np.arange(505), copy_count)
    targets = (patients >= 500).astype(int)
    expected_low = (1 + stats.binomtest(5, 5).proportion_ci().low) / 2
    intervals = compute_intervals(targets, targets, patients)
    assert intervals["balanced_accuracy"] == pytest.approx([expected_low, 1], abs=0.001)


def test_balanced_accuracy_interval_is_binomial_for_large_balanced_classes():
    targets = np.arange(1000) % 2
    predicted = np.where(np.arange(1000) < 850, targets, 1 - targets)
    expected = stats.binomtest(850, 1000).proportion_ci()
    assert compute_intervals(targets, predicted)["balanced_accuracy"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    "scenario",
    [Scenario((95, 5), (0.95, 0.8)), Scenario((60, 3, 2), (0.99, 0.8, 0.9), (20, 2, 1), 0.6, is_saturated=True)],
)
def test_bootstrap_intervals_cover_with_rare_classes(scenario):
    coverage = measure_coverage(scenario, trial_count=150)
    assert min(coverage.rates.values()) >= 0.93
    assert coverage.widths["balanced_accuracy"] < 0.65


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.5, 0.99]), st.sampled_from([(8, 0, 2), (5, 4, 1)]))
def test_bootstrap_intervals_contain_the_estimate_and_are_deterministic(seed, recall, class_sizes):
    rng = np.random.default_rng(seed)
    targets = np.repeat(np.arange(3), class_sizes)
    groups = rng.permutation(len(targets)) // 2  # patients span classes
    probabilities = sample_probabilities(Scenario(class_sizes, (recall,) * 3), targets, groups, rng)
    arguments = targets, probabilities.argmax(axis=1), probabilities
    intervals, scores = bootstrap_intervals(*arguments, groups), compute_scores(*arguments, list("abc"))
    assert set(intervals) == {"accuracy", "balanced_accuracy", "precision", "recall", "f1", "paper_f1", "auc"}
    assert all(0 <= low <= scores[name] <= high <= 1 for name, (low, high) in intervals.items())
    assert bootstrap_intervals(*arguments, groups) == intervals


def test_bootstrap_intervals_are_none_where_undefined():
    targets = np.array([0, 0, 1, 1])
    assert set(compute_intervals(targets, targets, np.zeros(4)).values()) == {None}
    one_class = compute_intervals(np.zeros(4, int), targets)
    assert [name for name, interval in one_class.items() if interval is None] == ["auc"]


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1"])
def test_compute_mean_interval_equals_the_single_run_interval_for_identical_seeds(metric):
    rng, scenario = np.random.default_rng(0), Scenario((90, 6), (0.95, 0.99), (20, 3), 0.5)
    targets, groups = np.repeat([0, 1], scenario.class_sizes), sample_groups(scenario, rng)
    predicted = np.tile(sample_probabilities(scenario, targets, groups, rng).argmax(axis=1), (3, 1))
    scores = bootstrap_scores(targets, predicted, groups, 2, metric)
    expected = compute_intervals(targets, predicted[0], groups)[metric]
    assert compute_mean_interval(scores, targets, predicted, groups, 2, metric) == pytest.approx(expected)


def test_bootstrap_scores_start_with_the_point_estimate_of_each_seed():
    rng = np.random.default_rng(0)
    targets, predicted = rng.integers(0, 3, 900), rng.integers(0, 3, (2, 900))
    scores = bootstrap_scores(targets, predicted, np.arange(900) // 3, 3, "balanced_accuracy")
    assert scores.shape == (1001, 2)
    assert scores[0] == pytest.approx([balanced_accuracy_score(targets, row) for row in predicted])

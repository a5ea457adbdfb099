import numpy as np
import pandas as pd
import pytest
from scipy import stats

from clogcd.metrics.significance import compute_paired_difference
from clogcd.metrics.worst_subgroup import bootstrap_worst_accuracy, compute_worst_accuracy_interval, list_subgroups

GROUPS = np.arange(120)
MASKS = {str(index): index == GROUPS // 30 for index in range(4)}


def test_list_subgroups_crosses_classes_with_values_and_omits_small_ones():
    labels = pd.Series(["a"] * 24 + ["b"] * 24, index=np.arange(48) * 2)
    columns = pd.DataFrame({"site": (["x"] * 12 + ["y"] * 12) * 2}, index=labels.index)
    groups = pd.Series([*range(36), *[36, 37] * 6], index=labels.index)
    masks = list_subgroups(labels, columns, groups)
    assert list(masks) == ["a, site x", "a, site y", "b, site x"]
    assert np.flatnonzero(masks["b, site x"]).tolist() == list(range(24, 36))


def test_worst_accuracy_and_its_interval_match_scipy():
    is_correct = np.ones((2, 120), bool)
    is_correct[0, :15], is_correct[1, 90:105] = False, False
    assert bootstrap_worst_accuracy(is_correct, MASKS, GROUPS)[0].tolist() == [0.5, 0.5]
    test = stats.binomtest(15, 30)
    expected = test.proportion_ci().low, test.proportion_ci(1 - 0.05 / 4).high
    assert compute_worst_accuracy_interval(is_correct, MASKS, GROUPS) == pytest.approx(expected)


def test_tied_subgroups_keep_the_coverage_and_the_level_of_the_paired_test():
    covered_count = rejection_count = 0
    for first, second in np.random.default_rng(0).random((100, 2, 1, 120)) < 0.7:
        low, high = compute_worst_accuracy_interval(first, MASKS, GROUPS)
        covered_count += low <= 0.7 <= high
        differences = np.subtract(*(bootstrap_worst_accuracy(each, MASKS, GROUPS) for each in (first, second)))
        rejection_count += compute_paired_difference(differences, GROUPS).p_value < 0.05
    assert covered_count >= 93 and rejection_count <= 7

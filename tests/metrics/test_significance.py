import numpy as np
import pytest
from scipy import stats
from simulation.rejection_rates import measure_rejection_rates

from clogcd.metrics.bootstrap import bootstrap_scores
from clogcd.metrics.significance import compute_paired_difference


def compare_error_counts(method_errors, baseline_errors, image_count):
    """Each seed misclassifies the first images, as many as its error count."""
    images = np.arange(image_count)
    targets = images % 2
    method, baseline = (
        bootstrap_scores(targets, targets ^ (images < np.array(errors)[:, None]), images, 2, "accuracy")
        for errors in (method_errors, baseline_errors)
    )
    return compute_paired_difference(method - baseline, images)


def test_paired_difference_is_the_t_test_over_seeds_when_seed_variance_dominates():
    difference = compare_error_counts([100, 130, 160], [200, 200, 200], 1000)
    expected = stats.ttest_1samp([0.1, 0.07, 0.04], 0)
    assert difference.mean == pytest.approx(0.07)
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("seed_count", [1, 3])
def test_paired_difference_is_the_t_test_over_patients_when_seeds_agree(seed_count):
    difference = compare_error_counts([10] * seed_count, [15] * seed_count, 100)
    expected = stats.ttest_1samp(np.arange(100) < 5, 0)
    assert difference.interval == pytest.approx(expected.confidence_interval(), abs=0.003)
    assert difference.p_value == pytest.approx(expected.pvalue, abs=0.01)


def test_paired_difference_of_identical_methods_is_zero():
    assert compare_error_counts([5, 9], [5, 9], 40) == (0, [0, 0], 1)


def test_paired_difference_controls_the_type_i_error_with_a_large_seed_effect():
    rates = measure_rejection_rates(150, 2000, (2, 3), seed_effect=0.4)
    assert all(0.025 <= rate <= 0.06 for rate in rates.values())


def test_paired_difference_detects_a_large_gain():
    assert measure_rejection_rates(42, 200, (3,), seed_effect=0.2, gain=1.5)[3] > 0.7

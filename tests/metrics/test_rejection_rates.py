import numpy as np
from simulation.rejection_rates import Cohort

from clogcd.metrics.bootstrap import bootstrap_scores, iterate_resample_weights


def test_cohort_coefficients_match_bootstrap_scores():
    rng = np.random.default_rng(0)
    cohort = Cohort(12, rng)
    correct_counts = cohort.sample_correct_counts(1, 0.0, 0.0, rng)
    is_correct = np.concatenate(
        [np.arange(size) < count for size, count in zip(cohort.sizes, correct_counts, strict=True)]
    )
    targets = cohort.classes[cohort.groups]
    predicted = np.where(is_correct, targets, (targets + 1) % 3)[None]
    expected = bootstrap_scores(targets, predicted, cohort.groups, 3, "balanced_accuracy")
    weights = np.concatenate(list(iterate_resample_weights(np.arange(12))))
    np.testing.assert_allclose(cohort.compute_coefficients(weights) @ correct_counts, expected)

"""Type I error and power of the paired test of `clogcd compare` on synthetic cohorts."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from clogcd.metrics.bootstrap import iterate_resample_weights
from clogcd.metrics.significance import compute_paired_difference

CLASS_FRACTIONS = (0.5, 0.3, 0.2)
TRIALS_PER_COHORT = 10
SIGNIFICANCE_LEVEL = 0.05


class Cohort:
    """Patients of three classes, with about 14 images each and errors that are correlated within a patient.

    Args:
        patient_count: The number of patients; at least 3.
        rng: The random generator.
    """

    def __init__(self, patient_count: int, rng: np.random.Generator) -> None:
        self.sizes = np.ceil(rng.lognormal(2.4, 0.6, patient_count)).astype(int)
        self.classes = np.r_[0:3, rng.choice(3, patient_count - 3, p=CLASS_FRACTIONS)]
        self.logits = 3 - self.classes / 2 + rng.normal(0, 1.5, patient_count)  # of a correct prediction
        self.groups = np.repeat(np.arange(patient_count), self.sizes)

    def sample_correct_counts(
        self, seed_count: int, seed_effect: float, gain: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws one method's number of correct predictions for each patient (row) and seed (column).

        Args:
            seed_count: The number of training runs.
            seed_effect: The standard deviation of a seed's effect on all patients, in log-odds.
            gain: The method's effect on all patients, in log-odds.
            rng: The random generator.
        """
        shape = (len(self.sizes), seed_count)
        logits = rng.normal(self.logits, 0.5)[:, None] + rng.normal(0, 0.5, shape)
        return rng.binomial(self.sizes[:, None], expit(logits + rng.normal(gain, seed_effect, seed_count)))

    def compute_coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Computes the matrix that maps correct counts to the balanced accuracy of each row of patient `weights`."""
        class_sizes = weights * self.sizes @ np.eye(3)[self.classes]
        return weights / (np.maximum(class_sizes, 1)[:, self.classes] * (class_sizes > 0).sum(axis=1, keepdims=True))


def measure_rejection_rates(
    patient_count: int, trial_count: int, seed_counts: Sequence[int], seed_effect: float, gain: float = 0.0
) -> dict[int, float]:
    """Measures how often the paired test rejects the hypothesis that a method equals the baseline.

    Args:
        patient_count: The number of test patients.
        trial_count: The number of comparisons.
        seed_counts: The numbers of training runs to compare with.
        seed_effect: The standard deviation of a seed's effect on all patients, in log-odds.
        gain: The method's effect on all patients, in log-odds. With 0, the result is the type I error rate.

    Returns:
        The rejection rate for each of `seed_counts`.
    """
    rng = np.random.default_rng(0)
    weights = np.concatenate(list(iterate_resample_weights(np.arange(patient_count))))
    rejection_counts = dict.fromkeys(seed_counts, 0)
    for trial in range(trial_count):
        if trial % TRIALS_PER_COHORT == 0:
            cohort = Cohort(patient_count, rng)
            coefficients = cohort.compute_coefficients(weights)
        method, baseline = (
            cohort.sample_correct_counts(max(seed_counts), seed_effect, effect, rng) for effect in (gain, 0.0)
        )
        differences = coefficients @ (method - baseline)
        for seed_count in seed_counts:
            p_value = compute_paired_difference(differences[:, :seed_count], cohort.groups).p_value
            rejection_counts[seed_count] += p_value < SIGNIFICANCE_LEVEL
    return {seed_count: count / trial_count for seed_count, count in rejection_counts.items()}

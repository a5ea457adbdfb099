"""95% intervals in closed form, for statistics whose images are correlated within groups."""

import numpy as np
from scipy.special import betaincinv, stdtrit

from clogcd.metrics.margins import TAIL_PROBABILITY, Margins, compute_unobserved_fraction, estimate_error_correlation


def compute_effective_group_count(groups: np.ndarray) -> float:
    """Computes Kish's effective number of groups, which is below their number if their sizes differ.

    Args:
        groups: The split group of each image.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def compute_t_quantile(sample_size: float) -> float:
    """Computes the two-sided 95% quantile of Student's t for `sample_size` - 1 degrees of freedom, at least 1."""
    return float(stdtrit(max(sample_size - 1, 1), 1 - TAIL_PROBABILITY))


def compute_clopper_pearson_interval(
    proportion: float, sample_size: float, tail_probability: float = TAIL_PROBABILITY
) -> list[float]:
    """Computes the exact binomial interval of `proportion` for `tail_probability`. `sample_size` may be fractional."""
    successes, failures = proportion * sample_size, (1 - proportion) * sample_size
    low = betaincinv(successes, failures + 1, tail_probability) if successes > 0 else 0.0
    high = betaincinv(successes + 1, failures, 1 - tail_probability) if failures > 0 else 1.0
    return [float(low), float(high)]


def compute_effective_size(outcomes: np.ndarray, groups: np.ndarray) -> float:
    """Computes the number of independent images that are as informative as the binary `outcomes` in `groups`.

    It is Korn and Graubard's, bounded below by the effective number of groups, which holds for any correlation.
    """
    group_count = compute_effective_group_count(groups)
    correlation = estimate_error_correlation(outcomes[None], np.unique(groups, return_inverse=True)[1])
    size = len(groups) / (1 + correlation * (len(groups) / group_count - 1))
    return max(size * (compute_t_quantile(len(groups)) / compute_t_quantile(group_count)) ** 2, group_count)


def compute_proportion_interval(outcomes: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Computes the interval of the mean of the binary `outcomes` in `groups`; None if there are none."""
    if not len(outcomes):
        return None
    return compute_clopper_pearson_interval(float(outcomes.mean()), compute_effective_size(outcomes, groups))


def compute_cluster_variance(influences: np.ndarray, groups: np.ndarray) -> float:
    """Computes the sandwich variance of a statistic whose error is the sum of the images' `influences`.

    Args:
        influences: A value for each image; they sum to 0.
        groups: The split group of each image, as a non-negative integer.
    """
    return float(np.square(np.bincount(groups, influences)).sum())


def compute_bounded_interval(estimate: float, variance: float, group_count: float, margins: Margins) -> list[float]:
    """Computes the interval of an `estimate` in [0, 1]: the wider of a binomial one and a t interval with `margins`.

    Args:
        estimate: The point estimate.
        variance: The result of `compute_cluster_variance`.
        group_count: The effective number of groups that `variance` rests on.
        margins: The effect of outcomes that are plausible but were not observed.
    """
    variance *= group_count / max(group_count - 1, 1)
    lower, upper = np.hypot(compute_t_quantile(group_count) * variance**0.5, margins).tolist()
    low, high = estimate - lower, estimate + upper
    if variance > 1e-12 and 0 < estimate < 1:
        bounds = compute_clopper_pearson_interval(estimate, estimate * (1 - estimate) / variance)
        low, high = min(low, bounds[0]), max(high, bounds[1])
    return [max(low, 0.0), min(high, 1.0)]


def compute_bounded_mean_interval(values: np.ndarray, groups: np.ndarray) -> list[float]:
    """Computes the interval of the mean of `values` in [0, 1], whose `groups` are non-negative integers."""
    mean, group_count = float(values.mean()), compute_effective_group_count(groups)
    variance = compute_cluster_variance((values - mean) / len(values), groups)
    fraction = float(compute_unobserved_fraction(np.array(group_count)))
    return compute_bounded_interval(mean, variance, group_count, Margins(fraction * mean, fraction * (1 - mean)))

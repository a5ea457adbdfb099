"""A method's paired difference from the baseline on one data set, and its mean over independent data sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from clogcd.metrics.bootstrap import bootstrap_scores
from clogcd.metrics.classification import compute_confusion_matrix, compute_matrix_scores
from clogcd.metrics.intervals import compute_effective_group_count


class PairedScore(NamedTuple):
    """A method's `score` and its `difference` from the baseline.

    `variances` and `degrees_of_freedom` are those of the difference over the split groups, and over the folds.
    """

    score: float
    difference: float
    variances: tuple[float, float]
    degrees_of_freedom: tuple[float, float]


def compute_paired_score(images: pd.DataFrame, predicted: np.ndarray, baseline: np.ndarray, metric: str) -> PairedScore:
    """Compares two methods' means over their seeds.

    Resampling groups holds the trained models fixed. The variance over folds also contains the noise of training.

    Args:
        images: The `fold`, `group` and `label` of each test image. There are at least two folds.
        predicted: The method's class indices, of shape `(seed_count, image_count)`.
        baseline: Those of the baseline.
        metric: A key of `compute_matrix_scores`.
    """
    folds, groups, labels = (images[name].to_numpy() for name in ("fold", "group", "label"))
    class_count = max(labels.max(), predicted.max(), baseline.max()) + 1

    def compute_fold_score(seeds: np.ndarray, mask: np.ndarray) -> float:
        matrices = (compute_confusion_matrix(labels[mask], row[mask], class_count) for row in seeds)
        return float(np.mean([compute_matrix_scores(matrix)[metric] for matrix in matrices]))

    scores, reference = (
        bootstrap_scores(labels, each, groups, class_count, metric).mean(axis=1) for each in (predicted, baseline)
    )
    differences, masks = scores - reference, [folds == fold for fold in np.unique(folds)]
    by_fold = np.array([compute_fold_score(predicted, mask) - compute_fold_score(baseline, mask) for mask in masks])
    group_count = compute_effective_group_count(groups)
    variances = differences[1:].var() * group_count / (group_count - 1), by_fold.var(ddof=1) / len(by_fold)
    return PairedScore(scores[0], differences[0], variances, (group_count - 1, len(by_fold) - 1))


def pool_differences(scores: Sequence[PairedScore]) -> tuple[float, list[float]]:
    """Returns the mean difference of `scores`, and the wider of its Welch-Satterthwaite 95% intervals."""
    mean, margin = float(np.mean([score.difference for score in scores])), 0.0
    variances = np.transpose([score.variances for score in scores])
    for values, degrees in zip(variances, np.transpose([score.degrees_of_freedom for score in scores]), strict=True):
        if total := values.sum():
            quantile = stdtrit(total**2 / (values**2 / degrees).sum(), 0.975)
            margin = max(margin, float(quantile * total**0.5 / len(scores)))
    return mean, [mean - margin, mean + margin]

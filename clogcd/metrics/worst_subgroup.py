"""Worst-subgroup accuracy: the lowest accuracy among the images that share a class and a value of a column."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from clogcd.metrics.bootstrap import iterate_resample_weights
from clogcd.metrics.intervals import compute_clopper_pearson_interval, compute_effective_size
from clogcd.metrics.margins import TAIL_PROBABILITY

MIN_GROUP_COUNT = 10  # the minimum over smaller subgroups would mostly measure noise


def list_subgroups(labels: pd.Series, columns: pd.DataFrame, groups: pd.Series) -> dict[str, np.ndarray]:
    """Returns, by name, the mask of each subgroup that has at least `MIN_GROUP_COUNT` of `groups`.

    Args:
        labels: Each image's class.
        columns: Its value in each column, with the index of `labels`.
        groups: Its split group, with the index of `labels`.
    """
    masks = {}
    for heading, values in columns.items():
        for (label, value), members in groups.groupby([labels, values]):
            if members.nunique() >= MIN_GROUP_COUNT:
                masks[f"{label}, {heading} {value}"] = labels.index.isin(members.index)
    return masks


def bootstrap_worst_accuracy(is_correct: np.ndarray, masks: Mapping[str, np.ndarray], groups: np.ndarray) -> np.ndarray:
    """As `bootstrap_scores`, for the lowest accuracy among `masks`. A resample ignores a subgroup that it lacks.

    Args:
        is_correct: Of shape `(seed_count, image_count)`.
        masks: The result of `list_subgroups`.
        groups: The split group of each image.
    """
    blocks = []
    for weights in iterate_resample_weights(groups):
        with np.errstate(invalid="ignore"):
            accuracies = [
                weights[:, mask] @ is_correct[:, mask].T / weights[:, mask].sum(axis=1, keepdims=True)
                for mask in masks.values()
            ]
        blocks.append(np.fmin.reduce(accuracies, initial=1.0))
    return np.concatenate(blocks)


def compute_worst_accuracy_interval(
    is_correct: np.ndarray, masks: Mapping[str, np.ndarray], groups: np.ndarray
) -> list[float]:
    """Computes the 95% interval of the lowest accuracy, with the arguments of `bootstrap_worst_accuracy`.

    Each bound is the lowest of the subgroups' bounds, averaged over the seeds. Any one subgroup can pull the upper
    bound too low, so that bound has Bonferroni's correction.
    """

    def compute_bounds(outcomes: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
        estimate = float(outcomes[mask].mean()), compute_effective_size(outcomes[mask], groups[mask])
        corrected = compute_clopper_pearson_interval(*estimate, TAIL_PROBABILITY / len(masks))
        return compute_clopper_pearson_interval(*estimate)[0], corrected[1]

    bounds = np.array([[compute_bounds(outcomes, mask) for mask in masks.values()] for outcomes in is_correct])
    return bounds.min(axis=1).mean(axis=0).tolist()

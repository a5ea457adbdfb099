"""Divides a class into a slice with a high risk of error and the rest, from one model's reference images.

An image's risk is the kernel-weighted mean loss of similar reference images from other groups. Two-means clustering of
the reference images' risks gives the threshold of the slice. No test image's loss is read.
"""

from typing import NamedTuple

import numpy as np

from clogcd.metrics.normalization import normalize_rows
from clogcd.metrics.slice_embeddings import SliceEmbeddings, compute_group_weights

KERNEL_CONCENTRATION = 14  # a neighbor's weight is exp(KERNEL_CONCENTRATION * cosine similarity)
MIN_GROUP_COUNT = 5
AXIS_ITERATION_COUNT = 8


class SliceAssignment(NamedTuple):
    """One class's test images.

    Attributes:
        indices: Their indices in the data set.
        is_member: The mask of the slice.
        is_residual_member: The mask of the slice that the residual embedding gives.
        positions: Their coordinates on the axis that separates the slice from the rest at equal log-odds. The
            reference images' two clusters on that axis have their means at 0 and 1.
    """

    indices: np.ndarray
    is_member: np.ndarray
    is_residual_member: np.ndarray
    positions: np.ndarray


def assign_slice(
    model: SliceEmbeddings, is_in_class: np.ndarray, losses: np.ndarray, groups: np.ndarray
) -> SliceAssignment | None:
    """Assigns a class's test images; None without any, or with a known loss in fewer than `MIN_GROUP_COUNT` groups.

    Args:
        model: The embeddings.
        is_in_class: The mask of the class in the data set.
        losses: For each image in the data set, 1 minus the probability of its label under a model that was not trained
            on it, or NaN.
        groups: The split group of each image in the data set.
    """
    indices, is_test, vectors, log_odds = (each[is_in_class[model.indices]] for each in model)
    losses, groups = losses[indices], groups[indices]
    if len(set(groups[~is_test & ~np.isnan(losses)])) < MIN_GROUP_COUNT or not is_test.any():
        return None
    memberships = [find_risky_images(embedding, ~is_test, losses, groups) for embedding in vectors.swapaxes(0, 1)]
    weights = compute_group_weights(groups[~is_test])
    positions = memberships[0].astype(float)
    for _ in range(AXIS_ITERATION_COUNT):  # two parallel regressions on the log-odds, fitted as k-means is
        covariates = np.column_stack([positions > 0.5, np.ones(len(indices)), log_odds])
        slopes = np.linalg.lstsq(covariates[~is_test], vectors[~is_test, 0])[0]
        positions = scale_to_two_means((vectors[:, 0] - log_odds @ slopes[2:]) @ slopes[0], ~is_test, weights)
    return SliceAssignment(*(each[is_test] for each in (indices, *memberships, positions)))


def find_risky_images(
    embedding: np.ndarray, is_reference: np.ndarray, losses: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Returns the mask of one class's images whose risk is above the threshold.

    Args:
        embedding: A vector for each image.
        is_reference: The mask of the reference images.
        losses: Each image's loss, or NaN. Those of the reference images are read, and must be known in two groups.
        groups: The split group of each image.
    """
    is_neighbor, embedding = is_reference & ~np.isnan(losses), normalize_rows(embedding)
    neighbor_weights = compute_group_weights(groups[is_neighbor]) * (groups[:, None] != groups[is_neighbor])
    kernel = neighbor_weights * np.exp(KERNEL_CONCENTRATION * embedding @ embedding[is_neighbor].T)
    risks = kernel @ losses[is_neighbor] / kernel.sum(axis=1)
    return scale_to_two_means(risks, is_reference, compute_group_weights(groups[is_reference])) > 0.5


def scale_to_two_means(values: np.ndarray, is_reference: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Maps `values` linearly, so that the centers of the optimal two-means clustering become 0 and 1.

    Args:
        values: One number for each image.
        is_reference: The mask of the values that are clustered. If they are all equal, the result is 0.
        weights: A weight for each of those.

    >>> scale_to_two_means(np.array([0.0, 2, 8, 10, 5]), np.arange(5) < 4, np.ones(4)).tolist()
    [-0.125, 0.125, 0.875, 1.125, 0.5]
    """
    order = np.argsort(values[is_reference])
    masses, sums = np.cumsum(weights[order]), np.cumsum((weights * values[is_reference])[order])
    lower_means, upper_means = sums[:-1] / masses[:-1], (sums[-1] - sums[:-1]) / (masses[-1] - masses[:-1])
    distances = upper_means - lower_means
    index = np.argmax(masses[:-1] * (masses[-1] - masses[:-1]) * distances**2)
    return (values - lower_means[index]) / distances[index] if distances[index] > 1e-9 else np.zeros(len(values))

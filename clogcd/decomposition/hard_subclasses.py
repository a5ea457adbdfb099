"""Divides each class into a hard sub-class, where a linear probe tends to fail, and the rest. It reads no test data."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from clogcd.data.splits import assign_stratified_groups
from clogcd.metrics.out_of_distribution import sample_across_groups
from clogcd.metrics.slice_assignment import MIN_GROUP_COUNT, find_risky_images
from clogcd.metrics.slice_embeddings import embed_images

PROBE_FOLD_COUNT = 5
PROBE_PENALTY = 100.0
MAX_REFERENCE_COUNT = 4000  # of training images; the kernel has a column for each


def find_hard_images(
    features: np.ndarray, targets: np.ndarray, groups: np.ndarray, is_training: np.ndarray
) -> np.ndarray:
    """Returns the mask of the images in their class's hard sub-class. Only training images are fitted.

    A class is not divided unless both parts have training images of `MIN_GROUP_COUNT` groups.

    Args:
        features: The untrained backbone's pooled features of each image.
        targets: The class index of each image.
        groups: The split group of each image.
        is_training: The mask of the training images.
    """
    indices, training = np.arange(len(targets)), np.flatnonzero(is_training)
    reference = training[sample_across_groups(groups[training], targets[training], MAX_REFERENCE_COUNT)]
    is_reference, probabilities = np.isin(indices, reference), np.eye(targets.max() + 1)[targets]
    probabilities[reference] = _predict_out_of_fold(
        features[reference], targets[reference], groups[reference], probabilities.shape[1]
    )
    losses = 1 - probabilities[indices, targets]  # only those of the reference images are read
    embeddings = embed_images(indices, ~is_reference, features, probabilities, targets, groups)
    is_hard = np.zeros(len(targets), bool)
    for target in np.unique(targets[embeddings.indices]):
        members, is_other, vectors, _ = (each[targets[embeddings.indices] == target] for each in embeddings)
        if len(set(groups[members[~is_other]])) >= MIN_GROUP_COUNT:
            mask = find_risky_images(vectors[:, 0], ~is_other, losses[members], groups[members])
            if all(len(set(groups[members[part & ~is_other]])) >= MIN_GROUP_COUNT for part in (mask, ~mask)):
                is_hard[members] = mask
    return is_hard


def _predict_out_of_fold(features: np.ndarray, targets: np.ndarray, groups: np.ndarray, class_count: int) -> np.ndarray:
    """Cross-validates the probe. A fold keeps the probability 0 for a class that the other folds lack."""
    probabilities = np.zeros((len(targets), class_count))
    folds = assign_stratified_groups(targets, groups, [1 / PROBE_FOLD_COUNT] * PROBE_FOLD_COUNT, 0)
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=PROBE_PENALTY))
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        if len(set(targets[~is_held_out])) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                probe.fit(features[~is_held_out], targets[~is_held_out])
            probabilities[np.ix_(is_held_out, probe.classes_)] = probe.predict_proba(features[is_held_out])
    return probabilities

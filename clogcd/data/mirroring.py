"""Tests on training images whether a mirror image belongs to another class, as with left and right."""

import numpy as np

from clogcd.data.arrays import ImageSource, resize_batch

MAX_SAMPLE_COUNT = 1000
THUMBNAIL_SIZE = (24, 24)
FOLD_COUNT = 5
RIDGE_PENALTY = 1.0  # on vectors of unit length
MIN_RECALL_LOSS = 0.2
MAX_P_VALUE = 0.001


def is_mirror_sensitive(images: ImageSource, targets: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a class's held-out recall falls markedly once mirror images are added to a probe's training images.

    The probes are the nearest neighbor and ridge regression, on thumbnails. A mirror image that resembles no class,
    such as a chest X-ray's, costs them little.

    Args:
        images: The training images.
        targets: Their class indices.
        groups: Their groups, which stay within one fold.
    """
    from scipy.stats import binom

    rng = np.random.default_rng(0)
    priorities = rng.random(len(targets)) * np.bincount(targets)[targets]  # so that rare classes are sampled
    indices = np.sort(np.argsort(priorities)[:MAX_SAMPLE_COUNT])
    batches = np.array_split(indices, max(len(indices) // 64, 1))
    thumbnails = np.concatenate(
        [resize_batch(images[batch].mean(-1, np.float32, keepdims=True), THUMBNAIL_SIZE) for batch in batches]
    )
    targets, group_indices = targets[indices], np.unique(groups[indices], return_inverse=True)[1]
    folds = rng.permutation(group_indices.max() + 1)[group_indices] % FOLD_COUNT
    if not folds.any():
        return False
    plain, mirrored = _normalize_images(thumbnails), _normalize_images(thumbnails[:, :, ::-1])
    without, with_mirror = (_predict_folds(views, targets, folds) == targets for views in ([plain], [plain, mirrored]))
    members = np.eye(targets.max() + 1)[targets]
    lost, gained = (without & ~with_mirror) @ members, (~without & with_mirror) @ members
    is_significant = binom.sf(lost - 1, lost + gained, 0.5) < MAX_P_VALUE
    return bool((is_significant & (lost - gained > MIN_RECALL_LOSS * members.sum(axis=0))).any())


def _normalize_images(thumbnails: np.ndarray) -> np.ndarray:
    rows = thumbnails.reshape(len(thumbnails), -1).astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9)


def _predict_folds(views: list[np.ndarray], targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns each probe's held-out predictions for the first of `views`, when it is trained on all of them."""
    from sklearn.linear_model import RidgeClassifier
    from sklearn.neighbors import KNeighborsClassifier

    probes = KNeighborsClassifier(1), RidgeClassifier(RIDGE_PENALTY, class_weight="balanced")
    predictions = np.empty((len(probes), len(targets)), int)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        inputs, labels = (
            np.concatenate([view[~is_held_out] for view in views]),
            np.tile(targets[~is_held_out], len(views)),
        )
        predictions[:, is_held_out] = [probe.fit(inputs, labels).predict(views[0][is_held_out]) for probe in probes]
    return predictions

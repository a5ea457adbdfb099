"""Affine transforms that map one image of a candidate pair onto the other."""

import cv2
import numpy as np

from clogcd.data.copies.keypoints import Keypoints, mirror_descriptors

MATCH_COUNT = 30
MIN_INLIERS = 8
RANSAC_ITERATIONS = 100
INLIER_DISTANCE = 2.0
MIN_THUMBNAIL_CORRELATION = 0.8
MAX_SCALE = 5.0
MAX_ANISOTROPY = 2.0
DIHEDRAL_MATRICES = [
    np.array(matrix) * [[x], [y]] for matrix in ([[1, 0], [0, 1]], [[0, 1], [1, 0]]) for x in (1, -1) for y in (1, -1)
]


def align_keypoints(first: Keypoints, second: Keypoints) -> np.ndarray | None:
    """Returns the 2×3 transform from image `first` to image `second` on which the most matches agree, if any."""
    if min(len(first.positions), len(second.positions)) < MIN_INLIERS:
        return None
    best_transform, best_count = None, MIN_INLIERS - 1
    queries = first.descriptors.astype(np.float32)
    for descriptors in (second.descriptors, mirror_descriptors(second.descriptors)):
        products = queries @ descriptors.T.astype(np.float32)
        nearest, similarity = products.argmax(axis=1), products.max(axis=1)
        mutual = np.flatnonzero(similarity >= products.max(axis=0)[nearest])
        matched = mutual[np.argsort(-similarity[mutual], kind="stable")[:MATCH_COUNT]]
        if len(matched) <= best_count:
            continue
        source, target = first.positions[matched], second.positions[nearest[matched]]
        transform, inliers = cv2.estimateAffine2D(source, target, None, cv2.RANSAC, INLIER_DISTANCE, RANSAC_ITERATIONS)
        if transform is not None and inliers.sum() > best_count and _is_plausible(transform):
            best_transform, best_count = transform, int(inliers.sum())
    return best_transform


def align_thumbnails(first: np.ndarray, second: np.ndarray, shapes: list[tuple[int, ...]]) -> np.ndarray | None:
    """Aligns two whole images by scaling, mirroring and right-angle rotation.

    Args:
        first: The first image's result of `compute_thumbnail`.
        second: The second image's.
        shapes: The shapes of the two images.

    Returns:
        The 2×3 transform from the first image to the second, or None if the thumbnails do not correlate.
    """
    variants = [variant[::y, ::x] for variant in (first, first.T) for x in (1, -1) for y in (1, -1)]
    correlations = np.abs(np.einsum("vij,ij->v", variants, second))
    if correlations.max() < MIN_THUMBNAIL_CORRELATION:
        return None
    source_size, target_size = (np.array(shape[::-1]) for shape in shapes)
    linear = target_size[:, None] * DIHEDRAL_MATRICES[correlations.argmax()] / source_size
    return np.column_stack([linear, (target_size - 1) / 2 - linear @ (source_size - 1) / 2])


def _is_plausible(transform: np.ndarray) -> bool:
    """Whether cropping, rescaling and rotating could give this transform."""
    larger, smaller = np.linalg.svd(transform[:, :2], compute_uv=False)
    return bool(smaller > 1 / MAX_SCALE and larger < min(MAX_SCALE, MAX_ANISOTROPY * smaller))

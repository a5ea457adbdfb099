"""Clusters one class's images into sub-classes: equation 2 of the CLOG-CD paper."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

RESTART_COUNT = 4
MAX_OUTLIER_PASSES = 3
# k-means is fitted on a random sample within both limits.
MAX_SAMPLE_ELEMENTS = 50_000_000
MAX_SAMPLE_IMAGES = 10_000


def cluster_features(
    features: np.ndarray, cluster_count: int, min_size: int, clusterer: Any, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters the embeddings of one class.

    Args:
        features: Shape `(image_count, feature_count)`.
        cluster_count: The number of sub-classes. It is reduced if there are too few distinct images.
        min_size: The minimum number of images in a sub-class.
        clusterer: A scikit-learn clusterer, or None for k-means.
        seed: The random seed.

    Returns:
        Each image's sub-class index, with sub-classes in descending order of size, and the centers.
    """
    rng = np.random.default_rng(seed)
    distinct_count = len(np.unique(features @ rng.standard_normal(features.shape[1], np.float32)))
    cluster_count = min(cluster_count, distinct_count, len(features) // min_size)
    labels = np.zeros(len(features), int)
    if cluster_count > 1 and clusterer is not None:
        labels = _configure_clusterer(clusterer, cluster_count, seed).fit_predict(features)
    elif cluster_count > 1:
        labels = _run_k_means(features, cluster_count, min_size, rng)
    cluster_ids, sizes = np.unique(labels[labels >= 0], return_counts=True)  # some clusterers label noise as -1
    largest = np.argsort(-sizes, kind="stable")[: max(cluster_count, 1)]
    retained_ids = cluster_ids[largest[sizes[largest] >= min_size]]
    if not len(retained_ids):
        return np.zeros(len(features), int), features.mean(axis=0, keepdims=True)
    centers = np.stack([features.mean(axis=0, where=(labels == cluster_id)[:, None]) for cluster_id in retained_ids])
    subclasses = pairwise_distances_argmin(features, centers)
    for index, cluster_id in enumerate(retained_ids):
        subclasses[labels == cluster_id] = index
    return subclasses, centers


def _run_k_means(features: np.ndarray, cluster_count: int, min_size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns k-means labels. Clusters below `min_size` are outliers: the model is fitted again without them."""
    sample_size = min(MAX_SAMPLE_IMAGES, MAX_SAMPLE_ELEMENTS // features.shape[1])
    indices = np.sort(rng.permutation(len(features))[:sample_size])
    for _ in range(MAX_OUTLIER_PASSES):
        model = KMeans(cluster_count, n_init=RESTART_COUNT, random_state=rng.integers(2**31)).fit(features[indices])
        is_outlier = (np.bincount(model.labels_) < min_size)[model.labels_]
        indices = indices[~is_outlier]
        has_too_few_images = len(indices) < cluster_count * min_size or len(np.unique(model.labels_)) < cluster_count
        if not is_outlier.any() or has_too_few_images:
            break
    return model.predict(features)


def _configure_clusterer(clusterer: Any, cluster_count: int, seed: int) -> Any:
    parameters = clusterer.get_params()
    overrides = {"n_clusters": cluster_count} if "n_clusters" in parameters else {"n_components": cluster_count}
    if parameters.get("random_state") is None:
        overrides["random_state"] = seed
    return clone(clusterer).set_params(**{name: value for name, value in overrides.items() if name in parameters})

"""Measures whether the images that share a value are similar, beyond the groups that are already known."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import bdtrc

MAX_QUERY_COUNT = 1500
QUERY_BATCH_SIZE = 250
SIGNIFICANCE = 1e-4  # dozens of sources are tested


class EvidenceMeter:
    """Scores a source from 0 (chance) to 1. An excess that is not significant scores 0.

    Args:
        targets: Each image's class index.
        known_groups: Each image's group by IDs and copies. Pairs within one group are no evidence.
        read_thumbnails: Returns small RGB versions of all images; it is called only when they are needed.
    """

    def __init__(
        self, targets: np.ndarray, known_groups: np.ndarray, read_thumbnails: Callable[[], np.ndarray]
    ) -> None:
        self.targets, self.known_groups, self.read_thumbnails = targets, known_groups, read_thumbnails

    def measure_purity(self, codes: np.ndarray) -> float:
        """Returns the excess over chance with which images with equal `codes` have the same class."""
        partner_counts = self._count_partners(codes)
        has_partner = (codes >= 0) & (partner_counts > 0)
        observed = self._count_partners(codes, self.targets)[has_partner] / partner_counts[has_partner]
        covered = self.targets[codes >= 0]
        expected = (np.bincount(covered) / max(len(covered), 1))[self.targets[has_partner]]
        trial_count = len(set(self.known_groups[has_partner])) - len(set(codes[has_partner]))
        return _score_excess(observed, expected, codes[has_partner], trial_count)

    def measure_similarity(self, codes: np.ndarray) -> float:
        """Returns the excess over chance with which an image and its nearest same-class neighbor have equal `codes`."""
        partner_counts = self._count_partners(codes, self.targets)
        is_testable = (codes >= 0) & (partner_counts > 0)
        if is_testable.sum() < 4:
            return 0.0
        queries, neighbor_lists = self._nearest_neighbors
        is_used = is_testable[queries]
        queries = queries[is_used]
        expected = partner_counts[queries] / self._count_partners(self.targets)[queries]
        trial_count = len(set(self.known_groups[queries]))
        matches = (codes[neighbors[is_used]] == codes[queries] for neighbors in neighbor_lists)
        return max(_score_excess(observed, expected, codes[queries], trial_count) for observed in matches)

    def _count_partners(self, *keys: np.ndarray) -> np.ndarray:
        """Counts, for each image, the images of other known groups that agree with it in all `keys`."""
        return _count_equal(*keys) - _count_equal(*keys, self.known_groups)

    @cached_property
    def _nearest_neighbors(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """A sample of images, and their neighbors of the same class by layout and by color."""
        queries = np.random.default_rng(0).permutation(len(self.targets))[:MAX_QUERY_COUNT]
        neighbor_lists = []
        for features in _compute_features(self.read_thumbnails()):
            half_norms, neighbors = (features**2).sum(axis=1) / 2, []
            for start in range(0, len(queries), QUERY_BATCH_SIZE):
                batch = queries[start : start + QUERY_BATCH_SIZE, None]
                is_excluded = (self.known_groups[batch] == self.known_groups) | (self.targets[batch] != self.targets)
                neighbors.append(
                    np.where(is_excluded, np.inf, half_norms - features[batch[:, 0]] @ features.T).argmin(1)
                )
            neighbor_lists.append(np.concatenate(neighbors))
        return queries, neighbor_lists


def _compute_features(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels = thumbnails.reshape(len(thumbnails), -1, 3)
    layout = pixels.mean(axis=2, dtype=np.float32)
    layout -= layout.mean(axis=1, keepdims=True)
    layout /= np.linalg.norm(layout, axis=1, keepdims=True) + 1e-3
    means = pixels.mean(axis=1, dtype=np.float32)
    quantiles = np.sort(pixels[..., 1], axis=1)[:, pixels.shape[1] // 10 :: pixels.shape[1] // 5]
    color = np.hstack([means - np.roll(means, 1, axis=1), quantiles.astype(np.float32)])
    return layout, (color - color.mean(axis=0)) / (color.std(axis=0) + 1)


def _count_equal(*keys: np.ndarray) -> np.ndarray:
    combined = np.ravel_multi_index([key + 1 for key in keys], [key.max() + 2 for key in keys])
    _, inverse, counts = np.unique(combined, return_inverse=True, return_counts=True)
    return counts[inverse]


def _score_excess(observed: np.ndarray, expected: np.ndarray, codes: np.ndarray, trial_count: int) -> float:
    """Cohen's kappa, if a binomial test finds it above 0. Each code weighs the same, so that one cannot decide."""
    if trial_count < 1:
        return 0.0
    weights = 1 / np.bincount(codes)[codes]
    rate, chance = (float(np.average(values, weights=weights)) for values in (observed, expected))
    trial_count = min(trial_count, round(weights.sum() ** 2 / (weights**2).sum()))
    p_value = bdtrc(round(rate * trial_count) - 1, trial_count, chance)
    return (rate - chance) / (1 - chance) if chance < 1 and p_value < SIGNIFICANCE else 0.0

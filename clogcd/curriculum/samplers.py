"""The images of an epoch: their order and their loss weights."""

from typing import NamedTuple, Protocol

import numpy as np

MIN_SUBCLASS_FRACTION = 0.1  # a smaller sub-class is not sampled more often, so that a few outliers cannot dominate


class EpochSamples(NamedTuple):
    """As many `indices` as there are training images, so that every method takes the same steps, and `weights`."""

    indices: np.ndarray
    weights: np.ndarray

    def reorder(self, order: np.ndarray) -> EpochSamples:
        """Returns the samples at the positions `order`."""
        return EpochSamples(self.indices[order], self.weights[order])


class ModelProbe(Protocol):
    """The current model's view of the training images, for methods that order them by difficulty."""

    def compute_features(self) -> np.ndarray:
        """Returns the pooled features of each training image."""

    def get_head_weights(self) -> list[np.ndarray]:
        """Returns the kernel and the bias that turn features into logits."""


def sample_randomly(targets: np.ndarray, balance: str, rng: np.random.Generator) -> EpochSamples:
    """Returns an epoch in random order.

    Args:
        targets: The class index of each training image. Under "subclasses", its result of `encode_subclasses`.
        balance: "none", "weights" for loss weights, "sampling" for resampling with replacement, or "subclasses".
        rng: The epoch's random generator.
    """
    count = len(targets)
    if balance == "subclasses":
        return EpochSamples(_sample_subclasses(targets, rng), np.ones(count, np.float32))
    class_weights = (count / np.bincount(targets).clip(min=1) / len(np.unique(targets)))[targets]
    indices = rng.choice(count, count, p=class_weights / count) if balance == "sampling" else rng.permutation(count)
    weights = class_weights[indices] if balance == "weights" else np.ones(count)
    return EpochSamples(indices, weights.astype(np.float32))


def encode_subclasses(targets: np.ndarray, is_hard: np.ndarray) -> np.ndarray:
    """Returns an index for each pair of a class index in `targets` and a value of the mask `is_hard`."""
    return 2 * targets + is_hard


def _sample_subclasses(subclasses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws the classes equally often, and within each its two sub-classes. Systematic sampling repeats the fewest."""
    order = rng.permutation(len(subclasses))
    subclasses, classes = subclasses[order], subclasses[order] // 2
    weights = 1 / np.maximum(np.bincount(subclasses)[subclasses], MIN_SUBCLASS_FRACTION * np.bincount(classes)[classes])
    bounds = np.cumsum(weights / np.bincount(classes, weights)[classes])
    points = (np.arange(len(order)) + rng.random()) / len(order) * bounds[-1]
    return rng.permutation(order[np.searchsorted(bounds, points)])

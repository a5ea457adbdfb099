"""Sums of probabilities over a partition: sub-classes into classes, or classes into superclasses."""

from collections.abc import Sequence

import numpy as np


def build_membership_matrix(parents: Sequence[int] | np.ndarray) -> np.ndarray:
    """Builds a 0/1 matrix with a row for each member and a column for each parent.

    Args:
        parents: The parent index of each member.
    """
    return np.eye(np.max(parents) + 1, dtype=np.float32)[np.asarray(parents)]


def recombine(probabilities: np.ndarray, parents: Sequence[int] | np.ndarray) -> np.ndarray:
    """Sums the probabilities of each parent's members.

    Args:
        probabilities: Shape `(image_count, member_count)`.
        parents: The parent index of each member.

    Returns:
        Shape `(image_count, parent_count)`.

    >>> recombine(np.array([[0.25, 0.25, 0.5]]), [0, 0, 1])
    array([[0.5, 0.5]])
    """
    return probabilities @ build_membership_matrix(parents)

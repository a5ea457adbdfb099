"""Connected components of images that are linked in pairs."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


def label_components(count: int, links: Sequence[Sequence[int]] | np.ndarray) -> np.ndarray:
    """Returns, for each of `count` items, the lowest index that a chain of `links` joins it to.

    >>> label_components(6, [(4, 5), (1, 3), (3, 5)]).tolist()
    [0, 1, 2, 1, 1, 1]
    """
    first, second = np.asarray(links, int).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    _, labels = connected_components(graph, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def merge_groups(*partitions: np.ndarray) -> np.ndarray:
    """Merges the items that have an equal code in any of `partitions`. A negative code merges nothing.

    >>> merge_groups(np.array([7, 7, -1, -1]), np.array([0, 1, 1, 2])).tolist()
    [0, 0, 0, 3]
    """
    links = []
    for codes in partitions:
        _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
        links.append(np.column_stack([first_indices[inverse], np.arange(len(codes))])[codes >= 0])
    return label_components(len(partitions[0]), np.concatenate(links))

"""Candidate pairs for alignment, found in O(n log n) time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import cv2
import numpy as np
from scipy import sparse

from clogcd.data.copies.keypoints import SYMMETRIC_SIZE, Keypoints, mirror_descriptors
from clogcd.data.copies.texture import compute_texture

LEAF_SIZE = 512
TREE_COUNT = 3
INDEXED_KEYPOINT_COUNT = 100
NEIGHBORS_BY_KEYPOINTS = 3
MIN_VOTES = 4
THUMBNAIL_SIDE = 32
THUMBNAIL_SIGMAS = (0.8, 2.0)
FREQUENCY_COUNT = 14


def propose_by_keypoints(
    keypoints: Sequence[Keypoints], groups: np.ndarray, is_active: np.ndarray, pool: Executor
) -> list[np.ndarray]:
    """Pairs each active image with the images of other `groups` that hold most of its keypoints' nearest neighbors.

    Args:
        keypoints: Each image's projected keypoints.
        groups: Each image's group; no pair is proposed within one.
        is_active: Whether to propose pairs for each image.
        pool: Runs the neighbor search.

    Returns:
        An array of index pairs for each rank, in descending order of votes.
    """
    indexed = [each.descriptors[:INDEXED_KEYPOINT_COUNT] for each in keypoints]
    owners = np.repeat(np.arange(len(indexed), dtype=np.int32), list(map(len, indexed)))
    descriptors = np.concatenate(indexed)
    is_flipped = descriptors[:, SYMMETRIC_SIZE] < 0  # a keypoint and its mirror image get one descriptor
    descriptors[is_flipped] = mirror_descriptors(descriptors[is_flipped])
    nearest = _find_neighbors(descriptors, groups[owners], pool)
    votes = sparse.csr_array((is_active[owners].astype(np.int32), (owners, owners[nearest])), shape=(len(indexed),) * 2)
    votes = (votes + votes.T).tocoo()
    is_eligible = (votes.data >= MIN_VOTES) & (votes.row != votes.col) & is_active[votes.row]
    first, second, counts = votes.row[is_eligible], votes.col[is_eligible], votes.data[is_eligible]
    order = np.lexsort((-counts, first))
    first, second = first[order], second[order]
    rank = np.arange(len(first)) - np.searchsorted(first, first)
    return [np.column_stack([first, second])[rank == each] for each in range(NEIGHBORS_BY_KEYPOINTS)]


def compute_thumbnail(image: np.ndarray) -> np.ndarray:
    """Returns the texture of `image` resized to a small square, at unit length."""
    square = cv2.resize(cv2.equalizeHist(image).astype(np.float32), (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    texture = compute_texture(square, THUMBNAIL_SIGMAS)
    return texture / max(float(np.linalg.norm(texture)), 1e-6)


def propose_by_thumbnails(thumbnails: np.ndarray, groups: np.ndarray, pool: Executor) -> np.ndarray:
    """Pairs each image with the nearest of other `groups`, by a spectrum that is invariant to dihedral transforms.

    Args:
        thumbnails: Each image's result of `compute_thumbnail`.
        groups: Each image's group.
        pool: Runs the neighbor search.
    """
    basis = np.cos(np.pi * np.outer(np.arange(FREQUENCY_COUNT), np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE)
    spectra = np.abs(basis.astype(np.float32) @ thumbnails @ basis.T.astype(np.float32))
    transposed, (rows, columns) = spectra.swapaxes(1, 2), np.triu_indices(FREQUENCY_COUNT)
    vectors = np.hstack([part[:, rows, columns] for part in (spectra + transposed, np.abs(spectra - transposed))])
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
    return np.column_stack([np.arange(len(vectors)), _find_neighbors(vectors, groups, pool)])


def _find_neighbors(vectors: np.ndarray, groups: np.ndarray, pool: Executor) -> np.ndarray:
    """For each vector, the nearest one of another group in the leaves of random-projection trees; else itself."""
    neighbors, similarities = np.arange(len(vectors)), np.full(len(vectors), -np.inf, np.float32)

    def search_leaf(leaf: np.ndarray) -> None:
        members = vectors[leaf].astype(np.float32)
        products = members @ members.T.copy()
        products[groups[leaf, None] == groups[leaf]] = -np.inf
        nearest = products.argmax(axis=1)
        similarity = products[np.arange(len(leaf)), nearest]
        is_nearer = similarity > similarities[leaf]
        neighbors[leaf[is_nearer]], similarities[leaf[is_nearer]] = leaf[nearest[is_nearer]], similarity[is_nearer]

    for tree in range(TREE_COUNT if len(vectors) else 0):  # a tree's leaves are disjoint, so threads share no index
        list(pool.map(search_leaf, _iterate_leaves(vectors, np.arange(len(vectors)), np.random.default_rng(tree))))
    return neighbors


def _iterate_leaves(vectors: np.ndarray, indices: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(indices) <= LEAF_SIZE:
        yield indices
        return
    # Power iteration on a sample gives a direction of high variance, which rarely separates a close pair.
    sample = vectors[rng.choice(indices, 32)].astype(np.float32)
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ (sample.T @ (sample @ sample[0])))
    middle = len(indices) // 2
    indices = indices[np.argpartition(np.einsum("ij,j->i", vectors[indices], direction), middle)]
    yield from _iterate_leaves(vectors, indices[:middle], rng)
    yield from _iterate_leaves(vectors, indices[middle:], rng)

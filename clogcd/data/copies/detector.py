"""The copy detector that is shared by `audit`, `train` and `evaluate`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from clogcd.data.components import label_components, merge_groups
from clogcd.data.copies.alignment import align_keypoints, align_thumbnails
from clogcd.data.copies.candidates import compute_thumbnail, propose_by_keypoints, propose_by_thumbnails
from clogcd.data.copies.keypoints import DescriptorProjection, Keypoints, detect_keypoints
from clogcd.data.copies.pairs import CopyPair, SearchImages
from clogcd.data.copies.texture import is_featureless, rescale_image
from clogcd.data.copies.verification import verify_copy
from clogcd.utils.progress import report_progress
from clogcd.utils.runtime import get_thread_count

MIN_IMAGE_SIDE = 128  # a smaller image is enlarged: at its own scale, the texture band would hold anatomy
PROJECTION_SAMPLE_SIZE = 64
MAX_ROUNDS = 3


def find_copies(images: SearchImages, digests: Sequence[str], reference_count: int = 0) -> list[CopyPair]:
    """Finds the images that are the same exposure. A featureless image is a copy of none.

    Args:
        images: The images to search.
        digests: For each image, a hash of its full-size pixels.
        reference_count: The number of leading images that count as one group, and are not compared with each other.

    Returns:
        Enough pairs to connect each group of copies, with `first` < `second`.
    """
    with _create_thread_pool() as pool:
        first_indices: dict[str, int] = {}
        pairs = []
        for index, is_skipped in enumerate(pool.map(lambda index: is_featureless(images[index]), range(len(digests)))):
            if not is_skipped and (first := first_indices.setdefault(digests[index], index)) != index:
                pairs.append(CopyPair(first, index, "exact"))
        distinct = list(first_indices.values())
        if len(distinct) > 1 and distinct[-1] >= reference_count:
            found = _CopySearch(images, distinct, pool).find_pairs(np.array(distinct) < reference_count)
            pairs += [CopyPair(distinct[first], distinct[second], kind) for first, second, kind in found]
    return sorted(pairs)


class _CopySearch:
    """The search among the images `indices`, which it numbers by their position in that list."""

    def __init__(self, images: SearchImages, indices: Sequence[int], pool: Executor) -> None:
        self.images, self.indices, self.pool = images, indices, pool
        count = len(indices)
        sample = map(self._read_image, range(0, count, -(-count // PROJECTION_SAMPLE_SIZE)))
        self.projection = DescriptorProjection(list(pool.map(detect_keypoints, sample)))
        self.keypoints: list[Keypoints] = []
        thumbnails = []
        for keypoints, thumbnail in pool.map(self._extract_features, range(count)):
            self.keypoints.append(keypoints)
            thumbnails.append(thumbnail)
            report_progress("Finding keypoints", len(thumbnails), count)
        self.thumbnails = np.array(thumbnails)

    def find_pairs(self, is_reference: np.ndarray) -> list[CopyPair]:
        """Searches in rounds: close copies take each other's votes, and hide a more distant one until joined."""
        count = len(self.indices)
        initial_groups = groups = np.where(is_reference, 0, np.arange(count))
        is_active = ~is_reference
        pairs: list[CopyPair] = []
        tested: set[tuple[int, int]] = set()
        for round_number in range(1, MAX_ROUNDS + 1):
            ranks = propose_by_keypoints(self.keypoints, groups, is_active, self.pool)
            ranks.append(propose_by_thumbnails(self.thumbnails, groups, self.pool)[is_active])
            known_count = len(pairs)
            for completed_count, proposed in enumerate(ranks, 1):
                first, second = np.sort(proposed, axis=1).T
                is_ungrouped = groups[first] != groups[second]
                batch = sorted(
                    set(zip(first[is_ungrouped].tolist(), second[is_ungrouped].tolist(), strict=True)) - tested
                )
                tested.update(batch)
                pairs += filter(None, self.pool.map(self._test_pair, batch))
                groups = merge_groups(initial_groups, label_components(count, [pair[:2] for pair in pairs]))
                report_progress(f"Searching for copies, round {round_number}", completed_count, len(ranks))
            is_active = np.isin(groups, groups[[pair.first for pair in pairs[known_count:]]]) & ~is_reference
            if not is_active.any():
                break
        return pairs

    def _read_image(self, position: int) -> np.ndarray:
        image = self.images[self.indices[position]]
        return rescale_image(image, MIN_IMAGE_SIDE) if image.size < MIN_IMAGE_SIDE**2 else image

    def _extract_features(self, position: int) -> tuple[Keypoints, np.ndarray]:
        image = self._read_image(position)
        return self.projection.project(detect_keypoints(image)), compute_thumbnail(image)

    def _test_pair(self, pair: tuple[int, int]) -> CopyPair | None:
        first, second = pair
        images = self._read_image(first), self._read_image(second)
        for transform in (
            align_keypoints(self.keypoints[first], self.keypoints[second]),
            align_thumbnails(self.thumbnails[first], self.thumbnails[second], [image.shape for image in images]),
        ):
            if transform is not None and verify_copy(*images, transform):
                return CopyPair(first, second, "mirrored" if np.linalg.det(transform[:, :2]) < 0 else "near")
        return None


@contextmanager
def _create_thread_pool() -> Iterator[Executor]:
    """One thread for each core, with the libraries' own threads off: they only slow down such small arrays."""
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1), ThreadPoolExecutor(get_thread_count()) as pool:
            yield pool
    finally:
        cv2.setNumThreads(opencv_thread_count)

"""Which images of another data set a model has already seen, without its training data at hand."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from clogcd.data.components import label_components
from clogcd.data.copies.pairs import SearchImages
from clogcd.data.dataset import Dataset
from clogcd.data.grouping.identifiers import normalize_identifier
from clogcd.utils.io import write_atomically
from clogcd.workflows.run_files import report_damage

SEEN_FILE = "seen.npz"
JPEG_QUALITY = 92


@dataclass
class Overlap:
    """What a data set shares with a run's training and validation data.

    Attributes:
        has_copy: For each image, whether the run saw it or a copy.
        has_patient: For each image, whether the run saw one of its IDs.
        patients: Those IDs, or None if one of the two data sets has no IDs.
    """

    has_copy: np.ndarray
    has_patient: np.ndarray
    patients: list[str] | None


def save_seen_images(directory: Path, dataset: Dataset, indices: np.ndarray) -> None:
    """Writes the reduced images, hashes and IDs of the images `indices`, for `find_overlap`."""
    stream, ends = io.BytesIO(), []
    for index in indices:
        Image.fromarray(dataset.pixels.search_images[index]).save(stream, "JPEG", quality=JPEG_QUALITY)
        ends.append(stream.tell())
    patients = {value for values in _list_identifiers(dataset) for value in values[indices]} - {""}
    with write_atomically(directory / SEEN_FILE) as temporary_path:
        np.savez(
            temporary_path,
            jpeg_bytes=np.frombuffer(stream.getvalue(), np.uint8),
            jpeg_ends=ends,
            digests=np.array(list(dataset.rows.digest.iloc[indices])),
            patients=np.array(sorted(patients), str),
        )


def find_overlap(directories: Sequence[Path], dataset: Dataset, merge_near_matches: bool) -> Overlap:
    """Compares `dataset` with the `seen.npz` of those `directories` that have one, by the copy detector and by ID."""
    from clogcd.data.copies.detector import find_copies

    seen: dict[str, np.ndarray] = {}
    seen_keys: set[str] = set()
    thumbnail_shape = None
    for file in filter(Path.exists, (directory / SEEN_FILE for directory in directories)):
        with report_damage(file), np.load(file) as stored:
            if "thumbnails" in stored:  # format 1
                images = list(stored["thumbnails"])
                thumbnail_shape = images[0].shape
            else:
                files = np.split(stored["jpeg_bytes"], stored["jpeg_ends"][:-1])
                images = [np.asarray(Image.open(io.BytesIO(file))) for file in files]
            seen.update(zip(stored["digests"].tolist(), images, strict=True))
            seen_keys.update(normalize_identifier(value, merge_near_matches) for value in stored["patients"].tolist())
    if not seen:
        return Overlap(np.zeros(len(dataset.rows), bool), np.zeros(len(dataset.rows), bool), None)
    seen_keys.discard("")
    digests = [*seen, *dataset.rows.digest]
    combined = _CombinedImages(list(seen.values()), dataset.pixels.search_images, thumbnail_shape)
    pairs = find_copies(combined, digests, reference_count=len(seen))
    has_copy = label_components(len(digests), [pair[:2] for pair in pairs])[len(seen) :] < len(seen)
    identifiers = _list_identifiers(dataset)
    distinct = {value for values in identifiers for value in values}
    patients = sorted(value for value in distinct if normalize_identifier(value, merge_near_matches) in seen_keys)
    has_patient = np.any([np.zeros_like(has_copy), *(np.isin(values, patients) for values in identifiers)], axis=0)
    return Overlap(has_copy, has_patient, patients if identifiers and seen_keys else None)


@dataclass
class _CombinedImages:
    """The seen images, then the new ones. Beside format 1's thumbnails, all are reduced to `thumbnail_shape`."""

    seen: list[np.ndarray]
    new: SearchImages
    thumbnail_shape: tuple[int, int] | None

    def __getitem__(self, index: int) -> np.ndarray:
        image = self.seen[index] if index < len(self.seen) else self.new[index - len(self.seen)]
        if self.thumbnail_shape:
            return np.asarray(Image.fromarray(image).resize(self.thumbnail_shape, Image.Resampling.BILINEAR))
        return image


def _list_identifiers(dataset: Dataset) -> list[np.ndarray]:
    return [each.present_values.astype(str) for each in dataset.grouping.sources if each.source.is_portable]

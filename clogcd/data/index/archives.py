"""Builds the index of a data set from a MedMNIST `.npz` archive."""

from pathlib import Path

import numpy as np

from clogcd.data.decoding.npz import list_archive_images, read_array
from clogcd.data.index.dataset_index import DatasetIndex
from clogcd.utils.errors import InputError


def index_archive(archive: Path) -> DatasetIndex:
    """Lists the images in `archive`, with their labels and split.

    Raises:
        InputError: If the archive is invalid, or an image does not have exactly one label.
    """
    records = []
    for split, names in list_archive_images(archive).items():
        labels = _read_labels(archive, f"{split}_labels", len(names))
        records += [{"path": name, "label": label, "split": split} for name, label in zip(names, labels, strict=True)]
    return DatasetIndex.from_records(archive, records)


def _read_labels(archive: Path, key: str, image_count: int) -> list[str]:
    labels = read_array(archive, key)
    if labels.shape[:1] != (image_count,) or labels.ndim > 2:
        raise InputError(f"In {archive}, {key} has shape {labels.shape}, but there are {image_count} images.")
    if labels.ndim == 2 and labels.shape[1] != 1:
        if (np.count_nonzero(labels, axis=1) != 1).any():
            raise InputError(
                f"In {archive}, {key} has {labels.shape[1]} columns and is multi-label. Each image needs one class."
            )
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels).all() and (labels == labels.round()).all()):
            raise InputError(f"In {archive}, {key} has values that are not integers, so they are not classes.")
        labels = labels.astype(int)
    return labels.ravel().astype(str).tolist()

"""The unlabelled images that the autoencoder may train on: none that validation or test holds."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clogcd.config.schema import Config
from clogcd.curriculum.method import METHODS
from clogcd.data.arrays import ImageSource, ImageSubset
from clogcd.data.cache import cache_images
from clogcd.data.dataset import Dataset
from clogcd.data.decoded_image import NotAnImageError
from clogcd.data.index.directories import find_images
from clogcd.data.shards import hash_bytes
from clogcd.data.splits import UNSAMPLED
from clogcd.utils.errors import Fault, InputError, format_faults, format_option
from clogcd.utils.io import escape_surrogates
from clogcd.utils.progress import logger


def load_unlabelled_images(config: Config, dataset: Dataset, assignments: np.ndarray) -> ImageSource | None:
    """Returns the images in the `unlabelled` directory with the preprocessing of `dataset`, or None if none is used.

    It omits those with the pixels or the DICOM patient of an image that `assignments` holds out or excludes.

    Raises:
        InputError: If the directory has no images, or an unreadable file without `skip_unreadable`.
    """
    if not config.decomposition.unlabelled or METHODS[config.curriculum.method].has_random_subclasses:
        return None
    root, option = Path(config.decomposition.unlabelled), format_option("unlabelled", config.decomposition.unlabelled)
    paths = find_images(root, Counter()) if root.is_dir() else []
    pixels, failures = cache_images(root, paths, dataset.preprocessing, dataset.cache_directory)
    faults = [
        Fault(escape_surrogates(path), error.reason)
        for path, error in failures.items()
        if not isinstance(error, NotAnImageError)
    ]
    if faults:
        message = f"{len(faults)} of the files in {option} cannot be read:{format_faults(faults, ': ')}"
        if not config.data.skip_unreadable:
            raise InputError(f"{message}\nRepair or remove them, or pass {format_option('skip_unreadable', True)}.")
        logger.warning("%s", message)
    if not len(pixels):
        raise InputError(f"{option} must be a directory with images.")
    held_out = np.flatnonzero(~np.isin(assignments, ["train", UNSAMPLED]))
    patients = {dataset.pixels.entries[index].patient for index in held_out.tolist()} - {""}
    is_allowed = np.array([entry.patient not in patients for entry in pixels.entries])
    return exclude_held_out_images(pixels, ImageSubset(dataset.pixels, held_out), is_allowed)


def exclude_held_out_images(
    unlabelled: ImageSource, held_out: ImageSource, is_allowed: np.ndarray | bool = True
) -> ImageSource | None:
    """Returns the images of `unlabelled` in the mask `is_allowed` that are not in `held_out`, or None without any.

    They are sorted by their hashes, so that the names of their files do not affect the result.
    """
    hashes = np.array(list(hash_images(unlabelled)))
    indices = np.flatnonzero(is_allowed & ~np.isin(hashes, list(hash_images(held_out))))
    if omitted_count := len(unlabelled) - len(indices):
        logger.warning(
            "The autoencoder omits %d of %d unlabelled images, which belong to validation or test.",
            *(omitted_count, len(unlabelled)),
        )
    return ImageSubset(unlabelled, indices[np.argsort(hashes[indices])]) if len(indices) else None


def hash_images(images: ImageSource) -> Iterator[str]:
    """Yields a hash of each image's values, whatever their dtype."""
    for index in range(len(images)):
        yield hash_bytes(images[np.array([index])].astype(np.float32).tobytes())

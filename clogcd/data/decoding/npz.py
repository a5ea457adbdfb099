"""Reads MedMNIST's `.npz` archives. An image has the path `<archive>/<split>_<index>`."""

import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from clogcd.data.decoded_image import DecodedImage, DeepImage, UnreadableImageError, check_dimensions

ARCHIVE_SPLITS = ("train", "val", "test")
MAX_ARCHIVE_BYTES = 20e9  # uncompressed; PathMNIST at 224 px has 16.1e9
_load_lock = threading.Lock()


def is_archive(path: Path) -> bool:
    """Whether `path` is an `.npz` file."""
    return path.name.lower().endswith(".npz") and path.is_file()


def list_archive_images(archive: Path) -> dict[str, list[str]]:
    """Returns the names of the images in each split of `archive`, from the arrays' headers.

    Raises:
        UnreadableImageError: If it is damaged or too large, or does not hold two-dimensional images.
    """
    names = {}
    with _report_damage(archive), zipfile.ZipFile(archive) as file:
        if sum(member.file_size for member in file.infolist()) > MAX_ARCHIVE_BYTES:
            raise UnreadableImageError(archive, f"its arrays exceed the limit of {MAX_ARCHIVE_BYTES / 1e9:g} GB")
        for split in (split for split in ARCHIVE_SPLITS if f"{split}_images.npy" in file.namelist()):
            with file.open(f"{split}_images.npy") as stream:
                is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
                read_header = (
                    np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(stream)
            if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)) or dtype.kind not in "iuf":
                raise UnreadableImageError(
                    archive,
                    f"{split}_images has type {dtype} and shape {shape}; expected numbers of shape (n, height, width) "
                    "or (n, height, width, 3). Volumes are not supported",
                )
            check_dimensions(archive, shape[2], shape[1], 1)
            if np.prod(shape, dtype=float) * dtype.itemsize > file.getinfo(f"{split}_images.npy").file_size:
                raise EOFError(f"{split}_images is shorter than its shape {shape}")
            names[split] = [f"{split}_{index}" for index in range(shape[0])]
        if not any(names.values()):
            keys = ", ".join(name.removesuffix(".npy") for name in file.namelist()[:12])
            raise UnreadableImageError(
                archive, f"expected MedMNIST's arrays, such as train_images and train_labels; it has {keys or 'none'}"
            )
    return names


def read_array(archive: Path, key: str) -> np.ndarray:
    """Returns the array `key` of `archive`, which stays in memory until `load_array.cache_clear` is called."""
    with _load_lock:
        result = load_array(archive, key, archive.stat().st_ctime_ns)
    if isinstance(result, str):
        raise UnreadableImageError(archive, result)
    return result


@lru_cache(len(ARCHIVE_SPLITS))
def load_array(archive: Path, key: str, change_time: int) -> np.ndarray | str:
    """Returns the array `key` of `archive` as of `change_time`, or the reason for the failure, which is cached too."""
    try:
        with _report_damage(archive), np.load(archive) as arrays:
            return arrays[key] if key in arrays else f"has no array {key}"
    except UnreadableImageError as error:
        return error.reason


def read_archive_image(path: Path) -> np.ndarray:
    """Returns the stored values of the image `path`."""
    split, _, index = path.name.rpartition("_")
    return read_array(path.parent, f"{split}_images")[int(index)]


def decode_archive_image(path: Path) -> DecodedImage:
    """Returns the image `path`."""
    image = DeepImage.from_channels(values := read_archive_image(path))
    return DecodedImage(Image.fromarray(image.values) if values.dtype == np.uint8 else image, 8 * values.itemsize)


@contextmanager
def _report_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UnreadableImageError(archive, f"damaged or truncated ({error})") from error

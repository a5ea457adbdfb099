"""An on-disk cache of decoded and resized images, which later runs reuse."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from clogcd.data.copies.pairs import reduce_image
from clogcd.data.decoded_image import UnreadableImageError
from clogcd.data.decoding.npz import is_archive, read_archive_image
from clogcd.data.images import decode_files
from clogcd.data.intensity import ValueRange
from clogcd.data.preprocessing import Preprocessing, convert_to_rgb
from clogcd.data.shards import hash_bytes, lock_for_writing, read_records, write_shard
from clogcd.utils.io import hash_file, hash_json
from clogcd.utils.progress import report_progress

IMAGES_PER_SHARD = 2048
LAYOUT_VERSION = 3  # of an entry: the thumbnail, the pixels, then the search image
THUMBNAIL_SHAPE = (16, 16, 3)
THUMBNAIL_BYTES = math.prod(THUMBNAIL_SHAPE)


class CacheEntry(NamedTuple):
    """The location of an image in the cache, and its file's metadata. Shard indexes store the fields by position.

    `digest`, the thumbnail and the search image show a deep image in its own range, so no split affects them.
    """

    shard: str
    offset: int
    channels: int
    width: int
    height: int
    bits: int
    digest: str  # of the decoded, full-size pixels
    file_digest: str
    mean_color: list[float]
    patient: str
    side: str
    view: str
    study: str
    search_shape: Sequence[int]
    value_range: ValueRange | None  # of a deep image


class CachedImageArray:
    """Cached images, indexed like an array. They are read from disk on demand, so memory use is constant.

    Args:
        entries: The entry of each image.
        size: The height and width of the cached images.
    """

    def __init__(self, entries: Sequence[CacheEntry], size: tuple[int, int]) -> None:
        self.entries, self.size = entries, size

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.entries), *self.size, 3)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        batch = np.empty((len(indices), *self.size, 3), np.uint8)
        for position, entry in enumerate(self.entries[index] for index in indices):
            batch[position] = convert_to_rgb(self._read_array(entry, THUMBNAIL_BYTES, (*self.size, entry.channels)))
        return batch

    @property
    def search_images(self) -> CachedSearchImages:
        """The reduced gray images of the copy search."""
        return CachedSearchImages(self)

    def read_thumbnails(self) -> np.ndarray:
        """Returns the RGB thumbnails of all images, which do not depend on `size`."""
        return np.array([self._read_array(entry, 0, THUMBNAIL_SHAPE) for entry in self.entries])

    def read_search_image(self, index: int) -> np.ndarray:
        """Returns the search image at `index`."""
        entry = self.entries[index]
        relative_offset = THUMBNAIL_BYTES + math.prod(self.size) * entry.channels
        return self._read_array(entry, relative_offset, tuple(entry.search_shape))

    def _read_array(self, entry: CacheEntry, relative_offset: int, shape: tuple[int, ...]) -> np.ndarray:
        pixels = np.empty(shape, np.uint8)
        with Path(entry.shard).open("rb", buffering=0) as stream:
            stream.seek(entry.offset + relative_offset)
            if stream.readinto(pixels.data) != pixels.size:
                raise OSError(f"The cache file {entry.shard} was truncated while in use. Run again to rebuild it.")
        return pixels


@dataclass(frozen=True)
class CachedSearchImages:
    """The search images of `pixels`, read on demand."""

    pixels: CachedImageArray

    def __getitem__(self, index: int) -> np.ndarray:
        return self.pixels.read_search_image(index)


def cache_images(
    root: Path, paths: Sequence[str], preprocessing: Preprocessing, cache_directory: Path
) -> tuple[CachedImageArray, dict[str, UnreadableImageError]]:
    """Decodes the images that are not cached yet, or whose shard is damaged.

    Args:
        root: The directory or archive that `paths` are relative to.
        paths: The image files.
        preprocessing: Turns each image into the cached pixels.
        cache_directory: The root of the cache.

    Returns:
        The readable images in the order of `paths`, and the error for each unreadable path.
    """
    cache_key = hash_json((str(root.resolve()), preprocessing.to_json(), LAYOUT_VERSION))
    directory, is_in_archive = cache_directory / "pixels" / cache_key, is_archive(root)
    keys = {path: _make_file_key(root if is_in_archive else root / path, path) for path in paths}
    records = read_records(directory, set(keys.values()))
    failures: dict[str, UnreadableImageError] = {}

    def encode_files(missing: list[str]) -> Iterator[tuple[str, list, bytes] | None]:
        results = decode_files(lambda file: _encode_entry(file, preprocessing), [root / path for path in missing])
        for completed_count, (path, result) in enumerate(zip(missing, results, strict=True), 1):
            report_progress("Reading images", completed_count, len(missing))
            if isinstance(result, UnreadableImageError):
                failures[path] = result
            yield None if isinstance(result, UnreadableImageError) else (keys[path], *result)

    if missing_keys := set(keys.values()) - records.keys():
        with lock_for_writing(directory) as output_directory:
            records |= read_records(directory, missing_keys)  # another process may have added them meanwhile
            missing = [path for path in paths if keys[path] not in records]
            items = encode_files(missing)
            for _ in range(0, len(missing), IMAGES_PER_SHARD):
                records |= write_shard(output_directory, filter(None, islice(items, IMAGES_PER_SHARD)))
    readable = (records[keys[path]] for path in paths if path not in failures)
    entries = [CacheEntry(shard, offset, *fields) for shard, offset, fields in readable]
    return CachedImageArray(entries, preprocessing.image_size), failures


def _make_file_key(file: Path, path: str) -> str:
    try:
        stat = file.stat()
    except OSError, ValueError:
        return ""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{path!a}"


def _encode_entry(file: Path, preprocessing: Preprocessing) -> tuple[list, bytes]:
    """Returns the fields of the `CacheEntry` of `file` that follow its location, and the bytes to store there."""
    decoded = preprocessing.decode_file(file)
    image = decoded.image
    pixels = preprocessing.prepare_pixels(decoded)
    search_image = reduce_image(image)
    thumbnail = image.resize(THUMBNAIL_SHAPE[:2], Image.Resampling.BILINEAR, reducing_gap=2).convert("RGB")
    digest = hash_bytes(f"{image.size}".encode() + image.tobytes())
    file_digest = hash_bytes(read_archive_image(file).tobytes()) if is_archive(file.parent) else hash_file(file)
    mean_color = np.resize([pixels[..., channel].mean() for channel in range(pixels.shape[-1])], 3).round(1).tolist()
    header = (decoded.patient, decoded.side, decoded.view, decoded.study)
    description = (pixels.shape[-1], *image.size, decoded.bits, digest, file_digest, mean_color)
    fields = [*description, *header, search_image.shape, decoded.value_range]
    return fields, thumbnail.tobytes() + pixels.tobytes() + search_image.tobytes()

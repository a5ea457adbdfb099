"""Decodes an image file of any supported format."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from clogcd.data.decoded_image import MAX_PIXELS, OUT_OF_MEMORY, DecodedImage, DeepImage, UnreadableImageError
from clogcd.data.decoding import formats, npz
from clogcd.data.decoding.isolation import decode_in_subprocess
from clogcd.data.decoding.pillow import decode_deep_jpeg, decode_with_pillow
from clogcd.data.decoding.version_1 import render_version_1
from clogcd.utils.runtime import get_thread_count

# The settings of every new model. Increment the version when a rule changes, and keep the earlier rule for its models.
PREPROCESSING: dict[str, Any] = {"version": 2, "resize": "stretched to the image size, bilinear with antialiasing"}


def read_image(path: str | PathLike) -> np.ndarray:
    """Reads an image file as a viewer displays it, at full size.

    Values of more than 8 bits are scaled by the image's own range, without outliers, unless a DICOM window applies.

    Args:
        path: A DICOM or TIFF file, a `.mat` file of the brain data set, or a file in a format that Pillow reads.

    Returns:
        A uint8 array of shape (height, width, 3).

    Raises:
        InputError: If the file is missing, damaged, too large, in an unsupported format, or has several frames.
    """
    return np.array(decode_image(Path(path)).image.convert("RGB"))


def decode_image(path: Path, is_version_1: bool = False) -> DecodedImage:
    """Returns the image and the metadata of the file `path`. Every failure raises UnreadableImageError.

    With `is_version_1`, the result is the 8-bit image that a model with preprocessing version 1 was trained on.
    """
    try:
        decoded = _run_decoder(path, is_version_1)
        if is_version_1 and isinstance(decoded.content, DeepImage):
            decoded.content = render_version_1(decoded.content)
        return decoded
    except UnreadableImageError as error:
        raise type(error)(path, error.reason) from error.__cause__  # a subprocess names the absolute path
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UnreadableImageError(path, "no such file") from error
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableImageError(path, f"cannot be opened ({error.strerror})") from error
    except MemoryError as error:
        raise UnreadableImageError(path, OUT_OF_MEMORY) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, "not an image, or damaged") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(path, f"larger than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise every kind of error on damaged files
        raise UnreadableImageError(path, f"damaged or truncated ({error})") from error


def decode_files[T](job: Callable[[Path], T], files: Sequence[Path]) -> Iterator[T | UnreadableImageError]:
    """Yields `job(file)` for each of `files` in order, from a thread pool. A decoding error is yielded, not raised."""

    def run_job(file: Path) -> T | UnreadableImageError:
        try:
            return job(file)
        except UnreadableImageError as error:
            return type(error)(file, error.reason)  # without the traceback, which holds the pixels
        except MemoryError:
            return UnreadableImageError(file, OUT_OF_MEMORY)

    try:
        with ThreadPoolExecutor(get_thread_count()) as pool:
            yield from pool.map(run_job, files, buffersize=128)
    finally:
        npz.load_array.cache_clear()


def _run_decoder(path: Path, is_version_1: bool) -> DecodedImage:
    if npz.is_archive(path.parent):
        return npz.decode_archive_image(path)
    if not (prefix := formats.read_prefix(path)):
        raise UnreadableImageError(path, "the file is empty")
    if formats.is_dicom(prefix):
        from clogcd.data.decoding.dicom import decode_dicom

        if formats.is_compressed_dicom(prefix):
            return decode_in_subprocess(decode_dicom, path, is_version_1)
        return decode_dicom(path, is_version_1)
    if name := formats.find_unsupported_format(path.name, prefix):
        raise UnreadableImageError(path, f"unsupported format ({name}); convert it to PNG, TIFF or DICOM")
    if path.suffix.lower() == ".mat":
        return _decode_brain_slice(path, is_version_1)
    if formats.TIFF_SIGNATURE.match(prefix):
        from clogcd.data.decoding.tiff import decode_tiff

        return decode_tiff(path, is_version_1)
    try:
        return decode_with_pillow(path, is_version_1)
    except UnidentifiedImageError:
        if prefix.startswith(b"\xff\xd8") and (decoded := decode_deep_jpeg(path)):
            return decoded
        raise


def _decode_brain_slice(path: Path, is_version_1: bool) -> DecodedImage:
    import h5py

    with h5py.File(path) as file:
        deep_image = DeepImage(file[formats.BRAIN_IMAGE_KEY][()].T)  # MATLAB is column-major
    # These MR values have no unit, so each slice keeps its own range in any data set.
    return DecodedImage(deep_image if is_version_1 else deep_image.render_image(), 16)

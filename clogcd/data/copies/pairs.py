"""The copy detector's input and output. Importing this does not load OpenCV."""

from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

DETECTOR_VERSION = 2  # part of the cache key: increment it with any change that can alter the pairs
SEARCH_IMAGE_SIDE = 176  # of a square with the same area
MAX_SEARCH_IMAGE_LENGTH = 2048


class CopyPair(NamedTuple):
    """Two images that are the same exposure."""

    first: int
    second: int
    kind: str  # exact, near or mirrored


class SearchImages(Protocol):
    """Gray uint8 images of any shapes, as `reduce_image` makes them."""

    def __getitem__(self, index: int, /) -> np.ndarray: ...


def reduce_image(image: Image.Image) -> np.ndarray:
    """Returns `image` in grayscale for the copy search. It keeps its aspect ratio, and is never enlarged."""
    scale = min(1, SEARCH_IMAGE_SIDE / (image.width * image.height) ** 0.5, MAX_SEARCH_IMAGE_LENGTH / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return np.asarray(image.convert("L").resize(size, Image.Resampling.BICUBIC, reducing_gap=1.4))

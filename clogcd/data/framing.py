"""Which part of an image the network sees, and in what shape."""

import math

import numpy as np

type Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the sides

FULL_BOX = (0.0, 0.0, 1.0, 1.0)
SEARCH_SIZE = (128, 128)
BACKGROUND_LEVEL = 0.12  # of the image's 99th percentile
MIN_FOREGROUND_FRACTION = 0.03  # of a row or a column
MIN_SIDE_FRACTION = 0.5
MAX_CROPPED_AREA = 0.8  # the median over the training images, above which cropping gains too little
MIN_ELONGATION = 1.15


def find_foreground(gray: np.ndarray) -> Box:
    """Returns the box inside the black borders of the image `gray`. Each side keeps at least half of its length."""
    is_foreground = gray > BACKGROUND_LEVEL * np.percentile(gray, 99)
    (left, right), (top, bottom) = (_find_extent(is_foreground.mean(axis=axis)) for axis in (0, 1))
    return left, top, right, bottom


def has_wide_borders(boxes: np.ndarray) -> bool:
    """Whether cropping to the foreground `boxes` of the training images enlarges them enough to be useful."""
    return bool(np.median((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)) < MAX_CROPPED_AREA)


def fit_image_size(size: tuple[int, int], aspect_ratio: float, multiple: int, minimum: int) -> tuple[int, int]:
    """Returns a height and a width with about the area of `size`, or `size` for nearly square images.

    Args:
        size: The square size.
        aspect_ratio: The images' width over their height.
        multiple: Both sides are multiples of it.
        minimum: The shortest side.

    >>> fit_image_size((112, 112), 300 / 162, 14, 14), fit_image_size((112, 112), 0.75, 16, 32)
    ((84, 154), (128, 96))
    """
    if (elongation := max(aspect_ratio, 1 / aspect_ratio)) < MIN_ELONGATION:
        return size
    area = math.prod(size)
    short = max(round(math.sqrt(area / elongation) / multiple) * multiple, minimum)
    long = max(round(area / short / multiple) * multiple, short)
    return (short, long) if aspect_ratio > 1 else (long, short)


def _find_extent(fractions: np.ndarray) -> tuple[float, float]:
    if not len(indices := np.flatnonzero(fractions > MIN_FOREGROUND_FRACTION)):
        return 0.0, 1.0
    start, end = float(indices[0] / len(fractions)), float((indices[-1] + 1) / len(fractions))
    length = max(end - start, MIN_SIDE_FRACTION)
    start = min(max((start + end - length) / 2, 0.0), 1 - length)
    return start, min(start + length, 1.0)

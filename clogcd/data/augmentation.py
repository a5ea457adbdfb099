"""The random parameters of data augmentation. They are drawn on the host, and `training.transforms` applies them."""

import math
from typing import NamedTuple

import numpy as np

from clogcd.config.schema import AugmentationConfig


class AffineRanges(NamedTuple):
    """The limits of a random affine transform. `scale_range` is the fraction of each side that is sampled."""

    max_degrees: float
    max_shift: float
    scale_range: tuple[float, float]


MILD_RANGES = AffineRanges(12, 0.06, (0.8, 1.08))
STRONG_RANGES = AffineRanges(25, 0.1, (0.6, 1.1))
MAX_LOG_GAMMA = 0.45
MAX_LOG_GAIN = 0.3
PARAMETER_COUNT = 8


def draw_augmentation(
    count: int, image_size: tuple[int, ...], config: AugmentationConfig, rng: np.random.Generator
) -> np.ndarray:
    """Returns a row for each image: a 2×3 matrix from output to source coordinates (x, y), then a gamma and a gain.

    Resampling blurs, so only `config.warp_share` of the upright images get an affine transform. The others are as
    sharp as the images at prediction time.

    Args:
        count: The number of images.
        image_size: Their height and width.
        config: The kind and the strength of the augmentation.
        rng: The source of the random parameters.
    """
    size = np.array(image_size[::-1])
    linear, shifts = np.eye(2) * np.ones((count, 1, 1)), np.zeros((count, 2))
    if config.augmentation == "dihedral":
        linear *= rng.choice((-1, 1), (count, 1, 2))
        is_transposed = (rng.random(count) < 0.5) & (size[0] == size[1])
        linear[is_transposed] = linear[is_transposed, ::-1]
    else:
        is_warped = rng.random(count) < config.warp_share
        ranges = STRONG_RANGES if config.strong_augmentation else MILD_RANGES
        linear[is_warped], shifts[is_warped] = _draw_affine_transforms(int(is_warped.sum()), ranges, rng)
        linear[:, :, 0] *= rng.choice((-1, 1), (count, 1))
    if config.mirror == "off":
        linear[:, :, 0] *= np.sign(np.linalg.det(linear))[:, None]
    offsets = size * (0.5 + shifts) - linear @ size / 2
    intensity = np.exp(rng.uniform(-1, 1, (count, 2)) * (MAX_LOG_GAMMA, MAX_LOG_GAIN) * config.strong_augmentation)
    return np.column_stack([np.dstack([linear, offsets]).reshape(count, 6), intensity]).astype(np.float32)


def _draw_affine_transforms(count: int, ranges: AffineRanges, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Returns the linear parts, and the shifts as fractions of each side."""
    angles = rng.uniform(-1, 1, count) * math.radians(ranges.max_degrees)
    rotations = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], axis=1).reshape(-1, 2, 2)
    scales = rng.uniform(*ranges.scale_range, (count, 1, 1))
    return rotations * scales, rng.uniform(-ranges.max_shift, ranges.max_shift, (count, 2))


def find_value_range(images: np.ndarray) -> tuple[float, float]:
    """Returns the black and white levels of `images`: 0..1 or 0..255 if the values fit, else their own range."""
    low, high = float(images.min()), float(images.max())
    if images.dtype == np.uint8 or (low >= 0 and 1 < high <= 255):
        return 0, 255
    return min(low, 0), max(high, 1)

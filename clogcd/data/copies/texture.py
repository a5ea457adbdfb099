"""The fine texture of a gray image, and the region in which it is evidence."""

import cv2
import numpy as np

FINE_SIGMAS = (0.8, 2.0)  # of the difference of Gaussians, in pixels
NOISE_FLOOR = 0.15  # in gray levels; rounding a smooth gradient to 8 bits gives about 0.08
BORDER_FRACTION = 0.03
CENTER_FRACTION = 0.6
MIN_TEXTURED_FRACTION = 0.2  # of the center
MIN_TEXTURED_AREA = 0.005  # of the image


def rescale_image(image: np.ndarray, side: int) -> np.ndarray:
    """Returns `image` with the area of a square of `side` pixels, enlarged at most twofold."""
    scale = min(side / image.size**0.5, 2)
    size = [max(1, round(length * scale)) for length in image.shape[::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Returns `image` after a Gaussian filter that is truncated at 2.5 `sigma`."""
    size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)


def filter_band(image: np.ndarray, sigmas: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the difference of Gaussians with `sigmas` of a float32 `image`, and its local root mean square."""
    band = blur_image(image, sigmas[0]) - blur_image(image, sigmas[1])
    size = 2 * round(2 * sigmas[1]) + 1
    energy = cv2.blur(cv2.blur(band * band, (size, size)), (size, size))
    return band, np.sqrt(np.maximum(energy, 0))


def compute_texture(image: np.ndarray, sigmas: tuple[float, float] = FINE_SIGMAS) -> np.ndarray:
    """Returns `image` band-passed with `sigmas` and divided by its local magnitude, for invariance to contrast."""
    band, magnitude = filter_band(image.astype(np.float32, copy=False), sigmas)
    return band / (magnitude + NOISE_FLOOR)


def find_foreground(image: np.ndarray) -> np.ndarray:
    """Returns a uint8 mask of the convex hull of the non-constant regions of `image`, less a margin.

    The margin removes the outline of a field of view, which unrelated images share.
    """
    is_varying = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    mask = np.zeros_like(image)
    contours, _ = cv2.findContours(is_varying.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if contours:
        cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(contours)), 1)
    size = 2 * round(BORDER_FRACTION * image.size**0.5) + 1
    return cv2.erode(mask, np.ones((size, size), np.uint8), borderValue=0)


def find_center(mask: np.ndarray) -> tuple[slice, slice]:
    """Returns the central window of the bounding box of `mask`. Burned-in text and rulers lie outside it."""
    left, top, width, height = cv2.boundingRect(mask)
    x, y = (round(side * (1 - CENTER_FRACTION) / 2) for side in (width, height))
    return slice(top + y, top + height - y), slice(left + x, left + width - x)


def is_featureless(image: np.ndarray) -> bool:
    """Whether the central foreground of `image` is blank or smooth, so that similarity is no evidence of a copy."""
    foreground = find_foreground(image)
    _, magnitude = filter_band(image.astype(np.float32), FINE_SIGMAS)
    is_textured = ((magnitude > NOISE_FLOOR) & (foreground > 0))[find_center(foreground)]
    return bool(is_textured.sum() < max(MIN_TEXTURED_FRACTION * is_textured.size, MIN_TEXTURED_AREA * image.size))

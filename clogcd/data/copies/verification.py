"""Whether two aligned images show the same fine texture."""

import cv2
import numpy as np

from clogcd.data.copies.texture import FINE_SIGMAS, NOISE_FLOOR, blur_image, filter_band, find_center, find_foreground

MIN_OVERLAP = 0.3  # of the smaller foreground
MIN_CORRELATION = 0.65
COARSE_SIGMAS = (3.0, 7.0)
MIN_COARSE_CORRELATION = 0.7
MIN_Z_SCORE = 15.0  # Fisher's z times the root of the number of independent samples
MAX_CREDITED_CORRELATION = 0.995
MIN_REFINED_CORRELATION = 0.3
REFINEMENT_STEPS = 4
TENSOR_WINDOW = (9, 9)


def verify_copy(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> bool:
    """Correlates the textures of two gray images where they overlap, at the coarser one's resolution.

    Args:
        first: A uint8 image.
        second: Another one.
        transform: A 2×3 estimate of the map from the first's pixels to the second's. It is refined.

    Returns:
        Whether the images are copies.
    """
    scale = abs(np.linalg.det(transform[:, :2])) ** 0.5
    if scale < 1:
        first, second, transform, scale = second, first, cv2.invertAffineTransform(transform), 1 / scale
    source = second.astype(np.float32)
    if scale > 1.25:  # warpAffine does not antialias
        source = blur_image(source, 0.45 * (scale**2 - 1) ** 0.5)
    first_mask, second_mask = find_foreground(first), find_foreground(second)
    min_area = MIN_OVERLAP * min(cv2.countNonZero(first_mask), cv2.countNonZero(second_mask) / scale**2)
    reference = _Texture(first.astype(np.float32))
    previous = MIN_REFINED_CORRELATION
    for _ in range(REFINEMENT_STEPS + 1):
        mask = first_mask & _warp_image(second_mask, transform, first.shape, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        if cv2.countNonZero(mask) <= min_area:
            break
        warped = _warp_image(source, transform, first.shape, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        moving = _Texture(warped)
        weight = np.sqrt(reference.weight * moving.weight) * mask
        signed = _correlate(reference.values, moving.values, weight)  # negative for an inverted copy
        if (correlation := abs(signed)) < previous:
            break
        center = find_center(mask)
        lower = min(correlation, abs(_correlate(reference.values[center], moving.values[center], weight[center])))
        z_score = np.arctanh(min(lower, MAX_CREDITED_CORRELATION)) * moving.count_samples(weight) ** 0.5
        if lower >= MIN_CORRELATION and z_score >= MIN_Z_SCORE:
            matched = _match_histogram(warped * np.sign(signed), first, mask)
            return _correlate_coarsely(first, matched, mask) >= MIN_COARSE_CORRELATION
        previous = correlation + 0.04
        transform = transform + transform[:, :2] @ _compute_update(reference.values / signed, moving, weight)
    return False


class _Texture:
    """An image's fine texture, its gradient, and each pixel's weight as evidence."""

    def __init__(self, image: np.ndarray) -> None:
        band, magnitude = filter_band(image, FINE_SIGMAS)
        self.values = band / (magnitude + NOISE_FLOOR)
        self.dx, self.dy = (cv2.Sobel(self.values, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        xx, yy, xy = (cv2.blur(p, TENSOR_WINDOW) for p in (self.dx * self.dx, self.dy * self.dy, self.dx * self.dy))
        self.gradient_energy, energy = xx + yy, magnitude * magnitude
        # Long edges count little, since different patients share them: a skull, a bone, the skin line.
        isotropy = (4 * (xx * yy - xy * xy) / (self.gradient_energy**2 + 0.003)).clip(0, 1)
        self.weight = isotropy * energy / (energy + NOISE_FLOOR**2)

    def count_samples(self, weight: np.ndarray) -> float:
        """Estimates the independent samples under `weight`: a smooth texture has few."""
        variance = np.vdot(weight * self.values, self.values) + 1e-6
        return float(weight.sum() * np.vdot(weight, self.gradient_energy) / variance / 4)


def _warp_image(image: np.ndarray, transform: np.ndarray, shape: tuple, interpolation: int, border: int) -> np.ndarray:
    return cv2.warpAffine(image, transform, shape[::-1], flags=interpolation | cv2.WARP_INVERSE_MAP, borderMode=border)


def _correlate(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> float:
    weighted = first * weight
    energy = np.vdot(weighted, first) * np.vdot(second * weight, second)
    return float(np.vdot(weighted, second) / np.sqrt(energy + 1e-6))


def _correlate_coarsely(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """A shared grid or caption can make up the fine texture, but not the content beneath it."""
    weight = mask.astype(np.float32)
    bands = []
    for image in (first * weight, second * weight):  # normalized convolution: what lies outside the mask stays out
        narrow, wide = (blur_image(image, sigma) / (blur_image(weight, sigma) + 1e-6) for sigma in COARSE_SIGMAS)
        band = (narrow - wide) * weight
        bands.append(band / (np.sqrt(blur_image(band * band, COARSE_SIGMAS[1])) + NOISE_FLOOR))
    return _correlate(bands[0], bands[1], weight)


def _match_histogram(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Gives `image` the histogram of `reference` within `mask`: a steep contrast curve would change the coarse band."""
    levels, counts = np.unique(image[mask > 0].round(), return_counts=True)
    means = np.add.reduceat(np.sort(reference[mask > 0]), counts.cumsum() - counts, dtype=float) / counts
    return np.interp(image, levels, means).astype(np.float32)


def _compute_update(target: np.ndarray, moving: _Texture, weight: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step: the 2×3 displacement field that brings `moving` nearer to `target`."""
    y, x = (2 * index for index in np.nonzero(weight[::2, ::2]))
    points, root = np.column_stack([x, y, np.ones(len(x))]), np.sqrt(weight[y, x])
    jacobian = np.hstack([(gradient[y, x] * root)[:, None] * points for gradient in (moving.dx, moving.dy)])
    residual = (target[y, x] - moving.values[y, x]) * root
    return np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(6), jacobian.T @ residual).reshape(2, 3)

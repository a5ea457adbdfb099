"""SIFT keypoints, with short descriptors that also match a mirror image."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from clogcd.data.copies.texture import compute_texture, find_foreground, rescale_image

KEYPOINT_COUNT = 150
KEYPOINT_IMAGE_SIDE = 136
KEYPOINT_SIGMAS = (0.6, 6.0)
SYMMETRIC_SIZE, ANTISYMMETRIC_SIZE = 28, 20
# Mirroring reverses the rows of SIFT's 4×4 grid and negates its 8 orientations.
MIRROR_PERMUTATION = np.arange(128).reshape(4, 4, 8)[::-1][:, :, -np.arange(8)].ravel()


class Keypoints(NamedTuple):
    """One image's keypoints, the strongest first."""

    positions: np.ndarray  # (x, y) rows
    descriptors: np.ndarray


def detect_keypoints(image: np.ndarray) -> Keypoints:
    """Returns the RootSIFT keypoints of `image`. Its contrast is normalized first, to include faint structures."""
    small = rescale_image(image, KEYPOINT_IMAGE_SIDE)
    factors = np.divide(image.shape, small.shape, dtype=np.float32)[::-1]
    normalized = (128 + 45 * compute_texture(small, KEYPOINT_SIGMAS)).clip(0, 255).astype(np.uint8)
    sift = cv2.SIFT.create(KEYPOINT_COUNT, contrastThreshold=0.02, sigma=1.4, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(normalized, find_foreground(small))
    if not points:
        return Keypoints(np.empty((0, 2), np.float32), np.empty((0, 128), np.float32))
    order = np.argsort([-point.response * point.size**0.5 for point in points], kind="stable")[:KEYPOINT_COUNT]
    descriptors = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(min=1))
    positions = (np.asarray(cv2.KeyPoint.convert(points)) + 0.5) * factors - 0.5
    return Keypoints(positions[order], descriptors[order])


class DescriptorProjection:
    """Principal components of the descriptors in `sample`. Mirroring negates the last `ANTISYMMETRIC_SIZE`."""

    def __init__(self, sample: Sequence[Keypoints]) -> None:
        descriptors = np.concatenate([keypoints.descriptors for keypoints in sample])
        mirrored = descriptors[:, MIRROR_PERMUTATION]
        self.mean = (descriptors + mirrored).sum(axis=0) / max(2 * len(descriptors), 1)
        parts = {SYMMETRIC_SIZE: (descriptors + mirrored) / 2 - self.mean, ANTISYMMETRIC_SIZE: descriptors - mirrored}
        self.axes = np.hstack([np.linalg.eigh(part.T @ part)[1][:, ::-1][:, :size] for size, part in parts.items()])

    def project(self, keypoints: Keypoints) -> Keypoints:
        """Returns `keypoints` with int8 descriptors of length 127."""
        projected = (keypoints.descriptors - self.mean) @ self.axes
        projected *= 127 / np.linalg.norm(projected, axis=1, keepdims=True).clip(min=1e-6)
        return Keypoints(keypoints.positions, projected.round().astype(np.int8))


def mirror_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Returns the projected `descriptors` of the same keypoints in the mirror image."""
    return np.hstack([descriptors[:, :SYMMETRIC_SIZE], -descriptors[:, SYMMETRIC_SIZE:]])

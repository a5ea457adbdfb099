"""The result types, errors and size limits that all image decoders share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from clogcd.data.intensity import FULL_16_BIT_RANGE, ValueRange, measure_image_range, rescale_intensity
from clogcd.utils.errors import InputError

MAX_PIXELS = 80_000_000
OUT_OF_MEMORY = "there is not enough memory to decode it"


class UnreadableImageError(InputError):
    """The file `path` cannot be decoded. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.reason)


class NotAnImageError(UnreadableImageError):
    """A valid DICOM file without pixel data, such as a DICOMDIR or a report."""


@dataclass
class DeepImage:
    """Values of more than 8 bits, whose file does not state how to display them.

    Attributes:
        values: An array of shape (height, width) or (height, width, 3).
        is_inverted: Whether low values are white.
        opacity: From 0 to 1 for each pixel, over black. It is 0 for padding.
    """

    values: np.ndarray
    is_inverted: bool = False
    opacity: np.ndarray | None = None

    @classmethod
    def from_channels(cls, values: np.ndarray, is_inverted: bool = False) -> DeepImage:
        """Builds an image from `values` that are gray or RGB, each with an optional alpha channel."""
        values, opacity = np.atleast_3d(values), None
        if values.shape[2] in (2, 4):
            values, alpha = values[..., :-1], values[..., -1]
            # 12-bit data in a 16-bit file is opaque at 4095.
            opacity = (alpha / np.float32(2 ** max(int(alpha.max()).bit_length(), 1) - 1)).clip(0, 1)
        return cls(values[..., 0] if values.shape[2] == 1 else values, is_inverted, opacity)

    @cached_property
    def value_range(self) -> ValueRange:
        return measure_image_range(self.values, self.opacity)

    def render_image(self, shared_range: ValueRange | None = None) -> Image.Image:
        """Returns the 8-bit image for `shared_range`, or by default for the image's own range."""
        low, high = shared_range or self.value_range
        if low == high:
            low, high = (0, 1) if self.values.dtype.kind == "f" and high <= 1 else FULL_16_BIT_RANGE
        pixels = rescale_intensity(self.values, *((high, low) if self.is_inverted else (low, high)))
        if self.opacity is not None:
            pixels = (pixels.T * self.opacity.T.astype(np.float32)).T.round().astype(np.uint8)
        return Image.fromarray(pixels)


@dataclass
class DecodedImage:
    """An image, the bit depth of its file, and the DICOM header fields, which are "" for other formats."""

    content: Image.Image | DeepImage  # an Image has mode L or RGB
    bits: int
    patient: str = ""
    side: str = ""
    view: str = ""
    study: str = ""

    @cached_property
    def image(self) -> Image.Image:
        """The image in 8 bits, independent of any data set."""
        return self.content.render_image() if isinstance(self.content, DeepImage) else self.content

    @property
    def value_range(self) -> ValueRange | None:
        """The range of a deep image, or None for any other."""
        return self.content.value_range if isinstance(self.content, DeepImage) else None


def check_dimensions(path: Path, width: int, height: int, frame_count: int) -> None:
    """Raises UnreadableImageError for `path` if `width` × `height` exceeds `MAX_PIXELS`, or `frame_count` exceeds 1."""
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(path, f"{width}×{height} is larger than the limit of {MAX_PIXELS:,} pixels")
    if frame_count > 1:
        raise UnreadableImageError(path, f"has {frame_count} frames; save the required frame as a separate file")

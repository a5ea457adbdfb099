"""The intensity rules of preprocessing version 1. They are frozen: its models expect exactly these pixels."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from clogcd.data.decoded_image import DeepImage
from clogcd.data.intensity import FULL_16_BIT_RANGE, rescale_intensity

if TYPE_CHECKING:
    from pydicom import Dataset


def render_version_1(image: DeepImage) -> Image.Image:
    """Returns `image` in 8 bits: divided by 257 if it spans half of 16 bits, else from its minimum to its maximum."""
    finite = image.values[np.isfinite(image.values)]
    low, high = float(finite.min()), float(finite.max())
    if low == high or (low >= 0 and high <= 65535 and high - low > 32767):
        low, high = FULL_16_BIT_RANGE
    pixels = rescale_intensity(image.values, low, high)
    return Image.fromarray(255 - pixels if image.is_inverted else pixels)


def render_dicom_version_1(stored: np.ndarray, header: Dataset, bits: int) -> Image.Image | DeepImage:
    """Applies pydicom's lookup tables and window in `header` to the `stored` values, which have `bits` bits."""
    from pydicom import pixels

    if header.PhotometricInterpretation == "PALETTE COLOR":
        colors = pixels.apply_color_lut(stored, header)[..., :3]
        return Image.fromarray(rescale_intensity(colors, 0, np.iinfo(colors.dtype).max))
    if stored.ndim == 3:
        return Image.fromarray(rescale_intensity(stored, 0, 2**bits - 1))
    values, is_inverted = pixels.apply_modality_lut(stored, header), header.PhotometricInterpretation == "MONOCHROME1"
    if header.get("VOILUTSequence"):
        lut_bits = header.VOILUTSequence[0].LUTDescriptor[2]
        displayed = rescale_intensity(pixels.apply_voi(values.round().astype(np.int64), header), 0, 2**lut_bits - 1)
    elif header.get("WindowCenter") is not None and np.min(header.get("WindowWidth") or 0) > 0:
        with np.errstate(over="ignore"):
            limits = sorted(pixels.apply_windowing(np.array([-1e30, 1e30]), header))
            displayed = rescale_intensity(pixels.apply_windowing(values, header), *limits)
    elif bits == 8 and stored.dtype == np.uint8 and np.array_equal(values, stored):
        displayed = stored
    else:
        return DeepImage(values, is_inverted)
    return Image.fromarray(255 - displayed if is_inverted else displayed)

"""Maps values of more than 8 bits to 8 bits, by a range that is measured on one image or on a training set."""

from collections.abc import Sequence

import numpy as np

type ValueRange = tuple[float, float]  # the values that become black and white

FULL_16_BIT_RANGE = (0.0, 65535.0)
MAX_SAMPLE_COUNT = 2**16
OUTLIER_FRACTION = 0.02  # of the pixels or the images, at each end
OUTLIER_DISTANCE = 0.25  # from the other pixels, as a fraction of their range
SATURATED_FRACTION = 0.005  # of the remaining pixels, at each end
MAX_SCALE_RATIO = 12  # below the 16 that separates 12-bit from 16-bit values


def rescale_intensity(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps `values` linearly from `low`..`high` to uint8. NaN becomes 0."""
    if values.dtype in (np.uint16, np.int16) and values.size > 2**16:
        table = rescale_intensity(np.arange(2**16, dtype=np.uint16).view(values.dtype), low, high)
        chunks = np.array_split(values.view(np.uint16), values.size // 2**16)  # `take` widens its indices to 64 bits
        return np.concatenate([table.take(chunk) for chunk in chunks])
    scaled = np.subtract(values, low, dtype=np.float64)
    with np.errstate(over="ignore"):
        scaled *= 255 / (high - low)
    return np.fmax(scaled, 0, out=scaled).clip(max=255, out=scaled).round(out=scaled).astype(np.uint8)


def measure_image_range(values: np.ndarray, opacity: np.ndarray | None = None) -> ValueRange:
    """Returns the range of the finite `values` whose `opacity` is not 0, without outliers such as markers or metal."""
    step = int(np.sqrt(values.shape[0] * values.shape[1] / MAX_SAMPLE_COUNT)) + 1
    for stride in (step, 1):  # a constant sample may have missed a small object
        sample = values[::stride, ::stride]
        sample = sample if opacity is None else sample[opacity[::stride, ::stride] > 0]
        sample = np.sort(sample[np.isfinite(sample)])
        if sample.size and sample[0] < sample[-1]:
            break
    else:
        return (float(sample[0]),) * 2 if sample.size else (0.0, 0.0)
    # A constant background counts as at most half of the image, so that a small object is not an outlier.
    median = sample[sample.size // 2]
    start, end = np.searchsorted(sample, median), np.searchsorted(sample, median, "right")
    sample = np.concatenate([sample[: min(end, start + sample.size - (end - start))], sample[end:]], dtype=np.float64)
    low, high = _trim_range(sample, OUTLIER_FRACTION)
    margin = OUTLIER_DISTANCE * (high - low)
    return _trim_range(sample[(sample >= low - margin) & (sample <= high + margin)], SATURATED_FRACTION)


def choose_shared_range(image_ranges: Sequence[ValueRange], has_8_bit_images: bool) -> ValueRange | None:
    """Returns one range for a training set, or None if each image needs its own.

    Args:
        image_ranges: The result of `measure_image_range` for each training image of more than 8 bits.
        has_8_bit_images: Whether the training set has other images too.
    """
    if not image_ranges:
        return None
    lows, highs = np.sort(image_ranges, axis=0).T
    low, high = _trim_range(lows, OUTLIER_FRACTION)[0], _trim_range(highs, OUTLIER_FRACTION)[1]
    if scales := sorted(max(-first, last) for first, last in image_ranges if first < last):
        smallest, largest = _trim_range(np.array(scales), OUTLIER_FRACTION)
        if largest > MAX_SCALE_RATIO * smallest:  # different units: one range would black out some images
            return None
    if has_8_bit_images and low >= 0 and high <= 65535 and high - low > 32767:
        return FULL_16_BIT_RANGE  # a 16-bit image then looks like its 8-bit version
    return (low, high) if low < high else None


def is_out_of_scale(image_range: ValueRange, shared_range: ValueRange) -> bool:
    """Whether `shared_range` leaves a non-constant image with `image_range` nearly all black or white."""
    (first, last), (low, high) = image_range, shared_range
    visible_span = min(last, high) - max(first, low)
    is_saturated = visible_span * MAX_SCALE_RATIO < last - first
    return first < last and (is_saturated or max(-first, last) * MAX_SCALE_RATIO < max(-low, high))


def _trim_range(sorted_values: np.ndarray, fraction: float) -> ValueRange:
    count = int(fraction * len(sorted_values))
    return float(sorted_values[count]), float(sorted_values[-1 - count])

"""Applies data augmentation inside the training step, on any device, with one resampling of each image."""

from typing import Any

from keras import ops


def resample_images(images: Any, matrices: Any, fill_value: float) -> Any:
    """Returns affine transforms of `images`, bilinear and in float32. A flip or a right angle is exact.

    Args:
        images: Shape `(count, height, width, channels)`, of any dtype.
        matrices: For each image, the six elements of a matrix from output to source coordinates (x, y).
        fill_value: The value outside the source.
    """
    count, height, width, channel_count = ops.shape(images)
    x = ops.cast(ops.arange(width), "float32")[None, None, :, None] + 0.5
    y = ops.cast(ops.arange(height), "float32")[None, :, None, None] + 0.5
    a, b, c, d, e, f = (element[:, None, None, None] for element in ops.unstack(matrices, 6, axis=1))
    left, right, x_fraction, is_x_inside = _find_neighbors(a * x + b * y + c, width)
    top, bottom, y_fraction, is_y_inside = _find_neighbors(d * x + e * y + f, height)
    pixels = ops.reshape(ops.cast(images, "float32"), (-1, channel_count))
    first_rows = ops.arange(count)[:, None, None] * height

    def interpolate_row(rows: Any) -> Any:
        first, second = (ops.take(pixels, (first_rows + rows) * width + columns, axis=0) for columns in (left, right))
        return first + (second - first) * x_fraction

    upper, lower = interpolate_row(top), interpolate_row(bottom)
    return ops.where(ops.logical_and(is_x_inside, is_y_inside), upper + (lower - upper) * y_fraction, float(fill_value))


def adjust_intensity(images: Any, gammas: Any, gains: Any, value_range: tuple[float, float]) -> Any:
    """Returns `images` with one of `gammas` and of `gains` applied to each, within the levels `value_range`."""
    low, high = value_range
    values = ops.power(ops.clip((images - low) / (high - low), 0, 1), gammas[:, None, None, None])
    return low + ops.clip(values * gains[:, None, None, None], 0, 1) * (high - low)


def _find_neighbors(coordinates: Any, length: Any) -> tuple[Any, ...]:
    """The two pixel indices around each coordinate, the second one's weight, and whether it is within `length`."""
    end = ops.cast(length, "float32")
    positions = ops.clip(coordinates - 0.5, 0.0, end - 1)
    first = ops.cast(positions[..., 0], "int32")
    is_inside = ops.logical_and(coordinates >= 0, coordinates < end)
    return first, ops.minimum(first + 1, length - 1), positions - ops.floor(positions), is_inside

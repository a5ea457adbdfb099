"""3×3 convolutions in Winograd's form F(4×4, 3×3), for training on a CPU: 36 multiplications in place of 144."""

from typing import Any

import keras
import numpy as np
from keras import layers

from clogcd.models.hardware import find_current_gpu

MIN_CHANNELS = 64  # with fewer, moving the data costs more than the multiplications save
MIN_FROZEN_CHANNELS = 128  # the same for a layer without gradients
TILE, WINDOW = 4, 6  # the sides of a tile of outputs, and of the window of inputs that it needs
INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)  # these keep the rounding error low


def has_winograd_form(layer: keras.Operation) -> bool:
    """Whether `layer` trains faster in Winograd's form. That needs float32: bfloat16 has too few digits."""
    if type(layer) is not layers.Conv2D or keras.backend.backend() != "tensorflow":
        return False
    return (
        (layer.kernel_size, layer.strides, layer.dilation_rate, layer.groups) == ((3, 3), (1, 1), (1, 1), 1)
        and (layer.compute_dtype, layer.data_format, layer.activity_regularizer) == ("float32", "channels_last", None)
        and min(layer.kernel.shape[2:]) >= (MIN_CHANNELS if layer.trainable else MIN_FROZEN_CHANNELS)
        and not find_current_gpu()[0]
    )


def convolve(layer: layers.Conv2D, x: Any, kernel: Any, training: bool | None) -> Any:
    """Returns `layer.convolution_op(x, kernel)` up to rounding; in `training`, by Winograd's form if it has one."""
    if training and has_winograd_form(layer):
        return _convolve_tiles(x, kernel, padding=int(layer.padding == "same"))
    return layer.convolution_op(x, kernel)


def _convolve_tiles(x: Any, kernel: Any, padding: int) -> Any:
    """Uses no `tf.custom_gradient`, whose global registry would keep every run's graph and weights alive."""
    import tensorflow as tf

    input_channels, output_channels = kernel.shape[2:]
    image_count = tf.shape(x)[0]
    height, width = (tf.shape(x)[axis] + 2 * padding - 2 for axis in (1, 2))
    row_count, column_count = -(-height // TILE), -(-width // TILE)
    bottom, right = row_count * TILE - height + padding, column_count * TILE - width + padding
    x = tf.pad(x, [(0, 0), (padding, bottom), (padding, right), (0, 0)])

    def apply_transform(matrix: np.ndarray, values: Any, channel_count: int) -> Any:
        product = tf.matmul(matrix, tf.reshape(values, (matrix.shape[1], -1)))
        return tf.reshape(product, (len(matrix), -1, channel_count))

    def gather_positions(values: Any, flat_indices: Any) -> Any:
        return tf.gather(tf.reshape(values, (-1, values.shape[-1])), flat_indices)

    dy, dx, image, row, column = _build_open_grid(WINDOW, WINDOW, image_count, row_count, column_count)
    windows = gather_positions(x, (image * tf.shape(x)[1] + row * TILE + dy) * tf.shape(x)[2] + column * TILE + dx)
    input_transform, kernel_transform, output_transform = _compute_transforms()
    pairs = zip(
        tf.unstack(apply_transform(input_transform, windows, input_channels)),
        tf.unstack(apply_transform(kernel_transform, kernel, output_channels)),
        strict=True,
    )
    products = tf.stack([tf.matmul(*pair) for pair in pairs])  # faster than one batched product
    image, row, column = _build_open_grid(image_count, height, width)
    index_in_tile = row % TILE * TILE + column % TILE
    tile_index = (image * row_count + row // TILE) * column_count + column // TILE
    tiles = apply_transform(output_transform, products, output_channels)
    return gather_positions(tiles, index_in_tile * (image_count * row_count * column_count) + tile_index)


def _compute_transforms() -> list[np.ndarray]:
    """Winograd's Bᵀ, G and Aᵀ, each for both axes at once."""

    def build_vandermonde(term_count: int) -> np.ndarray:
        return np.vstack([np.vander(INTERPOLATION_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])

    matrices = (np.linalg.inv(build_vandermonde(WINDOW)).T, build_vandermonde(3), build_vandermonde(TILE).T)
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in matrices]


def _build_open_grid(*sizes: Any) -> list[Any]:
    """`np.ogrid` for `sizes` that are tensors."""
    import tensorflow as tf

    return [tf.reshape(tf.range(size), [-1] + [1] * (len(sizes) - 1 - axis)) for axis, size in enumerate(sizes)]

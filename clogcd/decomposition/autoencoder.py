"""The convolutional autoencoder of the CLOG-CD paper, section III-A."""

import keras
import numpy as np
from keras import layers

from clogcd.models.batching import MIN_CPU_BATCH_SIZE, pad_batch
from clogcd.utils.progress import report_progress

BATCH_SIZE = 50
LEARNING_RATE = 1e-3


def build_autoencoder(
    shape: tuple[int, ...],
    filters: tuple[int, int],
    last_activation: str | None,
    seed: int,
    precision: str = "float32",
) -> tuple[keras.Model, keras.Model]:
    """Returns the autoencoder and its encoder.

    Args:
        shape: The shape of an input. Its height and width must be multiples of 4.
        filters: The filter counts of the two encoder layers.
        last_activation: The decoder's output activation.
        seed: The seed of the initial weights.
        precision: The dtype policy.
    """
    seeds = iter(range(5 * seed, 5 * seed + 5))

    def build_convolution(filter_count: int, activation: str | None = "relu") -> keras.Layer:
        initializer = keras.initializers.GlorotUniform(next(seeds) % 2**31)
        return layers.Conv2D(
            filter_count, 3, padding="same", activation=activation, kernel_initializer=initializer, dtype=precision
        )

    x = inputs = keras.Input(shape)
    for filter_count in filters:
        x = layers.MaxPooling2D(dtype=precision)(build_convolution(filter_count)(x))  # equation 1
    code = layers.Flatten(dtype="float32")(x)
    for filter_count in reversed(filters):
        x = layers.UpSampling2D(dtype=precision)(build_convolution(filter_count)(x))
    outputs = layers.Activation(last_activation or "linear", dtype="float32")(build_convolution(shape[-1], None)(x))
    return keras.Model(inputs, outputs, name="autoencoder"), keras.Model(inputs, code, name="encoder")


def train_autoencoder(autoencoder: keras.Model, inputs: np.ndarray, scale: float, epochs: int, seed: int) -> None:
    """Trains `autoencoder` to reproduce `inputs / scale` for `epochs`, in an order drawn from `seed`."""
    is_jax = keras.backend.backend() == "jax"  # in TensorFlow, XLA would take longer than the training
    autoencoder.compile(keras.optimizers.Adam(LEARNING_RATE), "mean_squared_error", jit_compile=is_jax)
    rng, batch_size = np.random.default_rng(seed), max(min(BATCH_SIZE, len(inputs)), MIN_CPU_BATCH_SIZE)
    for epoch in range(epochs):
        order = rng.permutation(len(inputs))
        for start in range(0, len(order), batch_size):
            batch = inputs[pad_batch(order[start : start + batch_size], batch_size)].astype(np.float32) / scale
            autoencoder.train_on_batch(batch, batch)
        report_progress("Autoencoder", epoch + 1, epochs)

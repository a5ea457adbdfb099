import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from clogcd.models.fusion.layers import fuse_layers
from clogcd.models.fusion.winograd import has_winograd_form


def build_model(*stack):
    model = keras.Sequential([keras.Input((None, None, 64)), *stack])
    rng = np.random.default_rng(0)
    model.set_weights(
        [rng.uniform(0.5, 1, w.shape) if w.ndim == 1 else rng.normal(size=w.shape) / 20 for w in model.get_weights()]
    )
    return model


def compute_output_and_gradients(model, builtin_model, x, training):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cast(model(x, training=training), tf.float32)
        loss = tf.reduce_sum(tf.sin(y))
    return [y, *tape.gradient(loss, [x, *(weight.value for weight in builtin_model.trainable_weights)])]


def trace_fused_model(builtin_model, shape):
    fused_model = fuse_layers(builtin_model, frozen_statistics=True)
    return tf.function(
        lambda x: compute_output_and_gradients(fused_model, builtin_model, x, True)
    ).get_concrete_function(tf.TensorSpec(shape))


def has_operation(traced, kind):
    return any(kind in operation.type for operation in traced.graph.get_operations())


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("folded", [False, True])
def test_convolve_matches_tensorflow_at_every_image_size(padding, folded):
    convolution = layers.Conv2D(65, 3, padding=padding, activation=None if folded else "tanh")
    builtin_model = build_model(convolution, *[layers.BatchNormalization()] * folded)
    traced = trace_fused_model(builtin_model, (None, None, None, 64))
    assert not has_operation(traced, "Conv2DBackprop")
    for shape in ((1, 3, 3), (2, 8, 4), (3, 5, 10), (2, 7, 6)):
        x = tf.constant(np.random.default_rng(1).normal(size=(*shape, 64)), tf.float32)
        for actual, expected in zip(
            traced(x), compute_output_and_gradients(builtin_model, builtin_model, x, False), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filters": 32},
        {"kernel_size": 5},
        {"kernel_size": (1, 3)},
        {"dilation_rate": 2},
        {"groups": 2},
        {"strides": 2, "padding": "same"},
        {"activity_regularizer": "l2"},
        {"dtype": "mixed_bfloat16"},
    ],
    ids=str,
)
def test_has_winograd_form_rejects_other_convolutions(options):
    layer = layers.Conv2D(**{"filters": 64, "kernel_size": 3} | options)
    layer.build((None, 8, 8, 256))
    assert has_winograd_form(layer) == (not options)


def test_fuse_layers_keeps_kernel_regularizers():
    builtin_model = build_model(layers.Conv2D(64, 3, kernel_regularizer=keras.regularizers.L2(0.5)))
    assert float(sum(fuse_layers(builtin_model, False).losses)) == pytest.approx(
        0.5 * (builtin_model.get_weights()[0] ** 2).sum()
    )

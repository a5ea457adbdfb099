import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from clogcd.models.fusion.layers import FoldedConv, FusedNorm, fuse_layers
from clogcd.models.graphs import copy_model

IMAGES = np.random.default_rng(0).normal(size=(3, 6, 6, 3)).astype(np.float32)


def build_branching_model():
    """A convolution whose output is used twice, a lone normalization, and a nested model."""
    images = keras.Input((6, 6, 3))
    shared = layers.Conv2D(4, 3, padding="same")(images)
    x = layers.BatchNormalization(momentum=0.9)(layers.ReLU()(layers.BatchNormalization()(shared)) + shared)
    inner = keras.Sequential(
        [keras.Input((6, 6, 4)), layers.Conv2D(4, 3, 2, use_bias=False), layers.BatchNormalization()]
    )
    model = keras.Model(images, inner(x))
    rng = np.random.default_rng(1)
    model.set_weights(
        [rng.uniform(0.5, 1.5, w.shape) if w.ndim == 1 else rng.normal(size=w.shape) / 4 for w in model.get_weights()]
    )
    return model


def run_step(model, owner, training):
    with tf.GradientTape() as tape:
        outputs = model(IMAGES, training=training)
        loss = tf.reduce_sum(tf.sin(outputs))
    return [outputs, *tape.gradient(loss, [w.value for w in owner.trainable_weights]), *owner.get_weights()]


@pytest.mark.parametrize(("frozen", "kind"), [(False, FusedNorm), (True, FoldedConv)])
def test_fuse_layers_preserves_outputs_gradients_and_moving_statistics(frozen, kind):
    builtin_model = build_branching_model()
    owner = copy_model(builtin_model)
    fused_model = fuse_layers(owner, frozen)
    assert any(isinstance(layer, kind) for layer in fused_model.layers)
    for actual, expected in zip(
        run_step(fused_model, owner, True), run_step(builtin_model, builtin_model, not frozen), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-4)
    np.testing.assert_allclose(fused_model(IMAGES), builtin_model(IMAGES), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("options", "is_moved"),
    [({}, True), ({"kernel_size": 3}, False), ({"strides": 2}, False), ({"activation": "relu"}, False)],
    ids=str,
)
def test_fuse_layers_moves_average_pooling_only_where_it_commutes(options, is_moved, padding):
    convolution = layers.Conv2D(4, **{"kernel_size": 1, "bias_initializer": "ones", "name": "convolution"} | options)
    builtin_model = keras.Sequential([keras.Input((6, 6, 3)), convolution, layers.AveragePooling2D(3, 2, padding)])
    fused_model = fuse_layers(builtin_model, frozen_statistics=True)
    assert (fused_model.layers[-1].name == "convolution") == is_moved
    for actual, expected in zip(
        run_step(fused_model, builtin_model, True), run_step(builtin_model, builtin_model, True), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)

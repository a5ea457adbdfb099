import keras
import numpy as np
import pytest
import tensorflow as tf

from clogcd.config.schema import OptimizerConfig
from clogcd.training.adamw import LayerwiseAdamW
from clogcd.training.optimizers import PreconditionedSGD, build_optimizer


def test_preconditioned_sgd_defaults_to_keras_sgd():
    results = []
    for kind in (PreconditionedSGD, keras.optimizers.SGD):
        weight, optimizer = keras.Variable([1.0, -2.0]), kind(0.1, 0.9, global_clipnorm=1.0)
        for _ in range(3):
            optimizer.apply([weight * weight], [weight])
        results.append(weight.numpy())
    np.testing.assert_allclose(*results, rtol=1e-6)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_adaptive_clipping_limits_each_gradient_by_its_weight_norm(momentum):
    weights = [keras.Variable(start) for start in ([3.0, 4.0], [3.0, 4.0], [0.0, 0.0])]
    gradients = [tf.constant(gradient) for gradient in ([0.0, 10.0], [0.0, 0.2], [6.0, 8.0])]
    PreconditionedSGD(1.0, momentum, clip_ratio=0.1).apply(gradients, weights)
    np.testing.assert_allclose([w.numpy() for w in weights], [[3, 3.5], [3, 3.8], [-0.006, -0.008]], rtol=1e-6)


def test_layerwise_adamw_matches_keras_adamw_at_each_learning_rate():
    def create_weights():
        return [keras.Variable([[1.0, -2.0], [0.5, 3.0]], name="kernel"), keras.Variable([1.0, -2.0], name="bias")]

    actual, expected = create_weights(), create_weights()
    optimizer = LayerwiseAdamW(0.1, 0.5, {id(actual[0]): 0.25})
    optimizer.build(actual)
    references = [keras.optimizers.AdamW(0.025, 0.5, epsilon=1e-8), keras.optimizers.Adam(0.1, epsilon=1e-8)]
    for _ in range(4):
        optimizer.apply([tf.sin(3 * weight) for weight in actual], actual)
        for reference, weight in zip(references, expected, strict=True):
            reference.apply([tf.sin(3 * weight)], [weight])
    for weight, expected_weight in zip(actual, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), expected_weight.numpy(), rtol=1e-4)


def test_build_optimizer_decays_the_learning_rate_toward_the_input():
    *blocks, head = layers = [keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False) for _ in range(4)]
    weights = keras.Sequential([keras.Input((1,)), *layers]).trainable_weights
    config = OptimizerConfig(optimizer="adamw", learning_rate=0.1, head_learning_rate=2, layer_decay=0.5)
    optimizer = build_optimizer(config, np.ones((1, 2)), 1, head, "float32", None, [[layer] for layer in blocks])
    optimizer.apply([-tf.ones((1, 1))] * 4, weights)
    np.testing.assert_allclose([weight.numpy().item() for weight in weights], [0.025, 0.05, 0.1, 2], rtol=1e-4)

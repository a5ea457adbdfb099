"""AdamW with a learning rate for each weight."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class LayerwiseAdamW(keras.optimizers.Optimizer):
    """Keras's AdamW has one learning rate, and under TensorFlow it takes a dozen passes over each weight.

    Args:
        learning_rate: The learning rate, or its schedule.
        kernel_decay: The decoupled weight decay of the kernels of dense and convolutional layers.
        multipliers: By the `id` of a weight, the multiplier of its learning rate; by default 1.
        clip_norm: The maximum global gradient norm; 0 for none.
    """

    def __init__(
        self, learning_rate: Any, kernel_decay: float, multipliers: Mapping[int, float], clip_norm: float = 0.0
    ) -> None:
        super().__init__(learning_rate)
        self.kernel_decay, self.get_multiplier, self.clip_norm = kernel_decay, multipliers.get, clip_norm

    def build(self, variables: list) -> None:
        super().build(variables)
        self.momentums, self.velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        """Takes one step. `trainable_variables` are those of `build`, in their order."""
        step, learning_rate = ops.cast(self.iterations + 1, "float32"), self.learning_rate
        step_size = learning_rate * ops.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
        grads = [_densify(gradient, weight) for gradient, weight in zip(grads, trainable_variables, strict=True)]
        if self.clip_norm:
            norm = ops.sqrt(ops.sum(ops.stack([ops.sum(ops.square(gradient)) for gradient in grads])))
            scale = self.clip_norm / ops.maximum(norm, self.clip_norm)
            grads = [gradient * scale for gradient in grads]
        for gradient, weight, *moments in zip(grads, trainable_variables, self.momentums, self.velocities, strict=True):
            multiplier = self.get_multiplier(id(weight), 1.0)
            is_decayed = weight.name == "kernel" and sum(length > 1 for length in weight.shape) > 1
            if self.kernel_decay and is_decayed:
                weight.assign(weight * (1 - learning_rate * (multiplier * self.kernel_decay)))
            _update_weight(weight, gradient, moments, step_size * multiplier)
        self.iterations.assign_add(1)


def _densify(gradient: Any, weight: Any) -> Any:
    """TensorFlow gives an unused weight no gradient, and an embedding a sparse one."""
    if gradient is None:
        return ops.zeros_like(weight)
    return ops.reshape(gradient, weight.shape) if hasattr(gradient, "dense_shape") else gradient


def _update_weight(weight: Any, gradient: Any, moments: list, step_size: Any) -> None:
    momentum, velocity = moments
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.raw_ops.ResourceApplyAdam(
            var=weight.value.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=0.0,  # `step_size` has the bias correction
            beta2_power=0.0,
            lr=step_size,
            beta1=BETA_1,
            beta2=BETA_2,
            epsilon=EPSILON,
            grad=gradient,
        )
        return
    momentum.assign(BETA_1 * momentum + (1 - BETA_1) * gradient)
    velocity.assign(BETA_2 * velocity + (1 - BETA_2) * ops.square(gradient))
    weight.assign(weight - step_size * momentum / (ops.sqrt(velocity) + EPSILON))

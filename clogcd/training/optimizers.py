"""The optimizer: the backbone and the head at their own learning rates, both on the plan's schedule."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from clogcd.config.schema import OptimizerConfig
from clogcd.training.adamw import LayerwiseAdamW

MIN_WEIGHT_NORM = 0.1  # so that weights that start at zero can move
type GradientTransform = Callable[[Any, Any], Any]  # from a gradient and its weight to another gradient


class PiecewiseLinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that is linear within each epoch.

    Args:
        learning_rates: For each epoch, the learning rate at its start and at its end.
        steps_per_epoch: The steps of an epoch.
        get_step: Returns the step of the whole run. The optimizer's own count restarts with each stage.
    """

    def __init__(self, learning_rates: np.ndarray, steps_per_epoch: int, get_step: Callable[[], Any]) -> None:
        self.get_step = get_step
        self.learning_rates, self.steps_per_epoch = learning_rates.astype(np.float32), steps_per_epoch

    def __call__(self, step: Any) -> Any:
        step = ops.cast(self.get_step(), "int32")
        epoch = ops.minimum(step // self.steps_per_epoch, len(self.learning_rates) - 1)
        ends = ops.take(self.learning_rates, epoch, axis=0)
        fraction = (ops.cast(step % self.steps_per_epoch, "float32") + 0.5) / self.steps_per_epoch
        return ends[0] + (ends[1] - ends[0]) * fraction

    def get_config(self) -> dict[str, Any]:
        return {"learning_rates": self.learning_rates.tolist(), "steps_per_epoch": self.steps_per_epoch}


class PreconditionedSGD(keras.optimizers.SGD):
    """SGD with preconditioning, then adaptive gradient clipping.

    Args:
        *args: As for `keras.optimizers.SGD`.
        clip_ratio: The largest norm of a gradient, as a fraction of its weight's norm; 0 for no limit.
        precondition: Transforms each gradient first.
        **kwargs: As for `keras.optimizers.SGD`.
    """

    def __init__(
        self, *args: Any, clip_ratio: float = 0.0, precondition: GradientTransform | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.clip_ratio, self.precondition = clip_ratio, precondition

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if self.precondition:
            grads = [self.precondition(*pair) for pair in zip(grads, trainable_variables, strict=True)]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if self.clip_ratio:  # the learning rate multiplies the gradient before the momentum, so it can do the clipping
            limit = self.clip_ratio * ops.maximum(_compute_norm(variable), MIN_WEIGHT_NORM)
            learning_rate = learning_rate * limit / ops.maximum(_compute_norm(gradient), limit)
        super().update_step(gradient, variable, learning_rate)


def build_optimizer(
    config: OptimizerConfig,
    multipliers: np.ndarray,
    steps_per_epoch: int,
    head: keras.Layer,
    precision: str,
    precondition: GradientTransform | None,
    blocks: Sequence[Sequence[keras.Layer]] = (),
) -> Any:
    """Returns one optimizer for the backbone and the head.

    Args:
        config: The optimizer's settings.
        multipliers: The result of `compute_learning_rate_multipliers`.
        steps_per_epoch: The steps of an epoch.
        head: The layer that gets `config.head_learning_rate`.
        precision: The dtype policy. float16 adds loss scaling.
        precondition: Transforms each gradient under SGD.
        blocks: The backbone's layers by block, for `config.layer_decay`.
    """
    layer_multipliers = {
        id(weight): config.layer_decay**depth
        for depth, block in enumerate(reversed(blocks))
        for layer in block
        for weight in layer.weights
    }

    def build_part(learning_rate: float, clip_ratio: float) -> keras.Optimizer:
        schedule = PiecewiseLinearSchedule(learning_rate * multipliers, steps_per_epoch, lambda: optimizer.iterations)
        clip_norm = config.clip_norm or None
        if config.optimizer == "adamw":
            return LayerwiseAdamW(schedule, config.weight_decay, layer_multipliers, config.clip_norm)
        if config.optimizer == "adam":
            return keras.optimizers.Adam(schedule, global_clipnorm=clip_norm)
        clip_norm = None if clip_ratio else clip_norm
        return PreconditionedSGD(
            schedule, config.momentum, clip_ratio=clip_ratio, precondition=precondition, global_clipnorm=clip_norm
        )

    for_backbone, for_head = (
        build_part(config.learning_rate, config.clip_ratio),
        build_part(config.head_learning_rate, 0),
    )
    head_ids = {id(weight) for weight in head.weights}
    optimizer: Any = keras.optimizers.MultiOptimizer(
        lambda weight: for_head if id(weight) in head_ids else for_backbone
    )
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "mixed_float16" else optimizer


def get_inner_optimizer(optimizer: Any) -> keras.optimizers.MultiOptimizer:
    """Returns `optimizer` without float16's loss scaling, whose state a run on other hardware cannot use."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def reset_optimizer(optimizer: Any, head_only: bool) -> None:
    """Zeroes the state of `optimizer`, or with `head_only` that of the head's part."""
    parts = get_inner_optimizer(optimizer).optimizers  # in the order of the weights, so the head's is the last
    for part in parts[-1:] if head_only else parts:
        for variable in part.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))


def _compute_norm(x: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(x)))

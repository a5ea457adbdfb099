"""Validates the Keras callbacks and the Keras optimizer that the user passes."""

from collections.abc import Sequence
from importlib.util import find_spec

import keras

from clogcd.callbacks import GranularityScheduler, LossScheduler
from clogcd.utils.errors import InputError

LEARNING_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
PLAN_CALLBACKS = (keras.callbacks.BackupAndRestore, LossScheduler, GranularityScheduler)


def check_callbacks(callbacks: Sequence[keras.callbacks.Callback], has_user_optimizer: bool = False) -> None:
    """Raises InputError if one of `callbacks` would change what the plan controls, or lacks a package."""
    for callback in callbacks:
        if isinstance(callback, PLAN_CALLBACKS if has_user_optimizer else PLAN_CALLBACKS + LEARNING_RATE_CALLBACKS):
            raise InputError(
                f"{type(callback).__name__} would change what the plan controls. Use the settings method, "
                "learning_rate, rate_schedule and schedule instead; a run directory resumes by itself."
            )
        if isinstance(callback, keras.callbacks.TensorBoard) and not find_spec("tensorboard"):
            raise InputError('TensorBoard is not installed. In the clone of clogcd, run: pip install ".[tensorboard]"')


def copy_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Returns an unbuilt copy of `optimizer` without loss scaling, for the copy of the backbone that is trained.

    Raises:
        InputError: If it refers to the user's own variables, or averages the weights.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if optimizer.use_ema or hasattr(optimizer, "optimizers") or getattr(optimizer, "_exclude_from_weight_decay", None):
        raise InputError(
            "`fit` trains a copy of the backbone and selects one epoch's weights, so `optimizer` cannot be a "
            "MultiOptimizer, or have `use_ema` or a `var_list`. Use GranularityScheduler in your own `model.fit`."
        )
    copy = type(optimizer).from_config(optimizer.get_config())
    if pattern := getattr(optimizer, "_exclude_from_weight_decay_pattern", None):  # its config omits this
        copy.exclude_from_weight_decay(var_names=[pattern.pattern])
    return copy

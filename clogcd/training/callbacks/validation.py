"""Scores the model on the original classes: on validation after each epoch, and on test after each iteration."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from keras import ops

from clogcd.curriculum.plan import Plan
from clogcd.data.arrays import ImageSource
from clogcd.metrics.calibration import PROBABILITY_EPSILON
from clogcd.metrics.classification import (
    compute_class_aucs,
    compute_confusion_matrix,
    compute_finite_mean,
    compute_matrix_scores,
)
from clogcd.training.callbacks.base import DataclassCallback
from clogcd.training.checkpoints import CheckpointStore
from clogcd.training.class_metrics import ClassMetrics
from clogcd.utils.errors import InputError, format_option

SUBCLASS_PRIOR_COUNT = 20  # images at the balanced accuracy, so that a few validation images do not decide alone
type Predict = Callable[[ImageSource], np.ndarray]  # the current model's class probabilities


@dataclass(eq=False)
class Validator(DataclassCallback):
    """Adds the validation metrics to the logs, and stops a run that has diverged."""

    predict: Predict
    images: ImageSource
    targets: np.ndarray
    class_metrics: ClassMetrics | None = None
    subclasses: np.ndarray | None = None

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        if self.class_metrics:  # Keras's own entries may be vectors, or missing after a call of several steps
            for name in self.model.get_metrics_result().keys() - {"loss"}:
                logs.pop(name, None)
            logs.update(self.class_metrics.get_results())
        logs.update(self.compute_metrics())
        if not math.isfinite(logs["loss"] + logs["val_loss"]):
            raise InputError(
                f"The loss became NaN or infinite in epoch {epoch + 1}, which was not saved. Start a new "
                f"run with a lower {format_option('learning_rate')} and {format_option('head_learning_rate')}."
            )

    def compute_metrics(self) -> dict[str, float]:
        """Returns the validation metrics of the current weights. `val_auc` needs two or more classes in validation."""
        probabilities = self.predict(self.images)
        scores = _score_probabilities(probabilities, self.targets)
        likelihoods = probabilities[np.arange(len(self.targets)), self.targets]
        aucs = compute_class_aucs(self.targets, probabilities, np.ones((1, len(self.targets))))[0]
        results = {
            "val_accuracy": scores["accuracy"],
            "val_balanced_accuracy": scores["balanced_accuracy"],
            "val_loss": float(-np.log(likelihoods + PROBABILITY_EPSILON).mean()),
        }
        if np.isfinite(aucs).any():
            results["val_auc"] = float(compute_finite_mean(aucs))
        if self.subclasses is not None:
            correct_counts = np.bincount(self.subclasses, probabilities.argmax(axis=1) == self.targets)
            sizes, prior = np.bincount(self.subclasses), SUBCLASS_PRIOR_COUNT * scores["balanced_accuracy"]
            results["val_worst_subclass"] = float(((correct_counts + prior) / (sizes + SUBCLASS_PRIOR_COUNT)).min())
        user_results = self.class_metrics.score_probabilities(self.targets, probabilities) if self.class_metrics else {}
        return results | {f"val_{name}": value for name, value in user_results.items()}


@dataclass(eq=False)
class IterationScorer(DataclassCallback):
    """Records the scores of the weights that end each iteration, for the paper's tables. They select nothing."""

    predict: Predict
    images: ImageSource
    targets: np.ndarray
    plan: Plan
    checkpoints: CheckpointStore

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        stage_index, stage_epoch = self.plan.timeline[epoch]
        stage, state = self.plan.stages[stage_index], self.checkpoints.state
        if not stage.iteration or stage_epoch < stage.epoch_count - 1:
            return
        variables = self.model.checkpoint_variables
        current_values = [ops.stop_gradient(variable.value) for variable in variables]
        if state.stage_best != epoch:
            self.checkpoints.restore_variables("weights", state.stage_best, variables)
        scores = _score_probabilities(self.predict(self.images), self.targets)
        state.iterations.append({"iteration": stage.iteration, **scores})
        for variable, value in zip(variables, current_values, strict=True):  # later callbacks see the epoch's weights
            variable.assign(value)


def _score_probabilities(probabilities: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    matrix = compute_confusion_matrix(targets, probabilities.argmax(axis=1), probabilities.shape[1])
    return {name: float(value) for name, value in compute_matrix_scores(matrix).items()}

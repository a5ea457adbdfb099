"""Temperature scaling, and the decision rule for calibrated probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from clogcd.metrics.recombination import recombine

PROBABILITY_EPSILON = 1e-12  # added before a logarithm
TEMPERATURE_BOUNDS = (0.2, 20.0)


@dataclass(frozen=True)
class Calibration:
    """The map softmax(log p / temperature + shift).

    Attributes:
        temperature: The divisor of the log-probabilities.
        shift: The log prior of each class after class-balanced training, otherwise zeros.
    """

    temperature: float
    shift: list[float]

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        """Calibrates `probabilities` of shape `(image_count, class_count)`."""
        log_probabilities = np.log(probabilities.astype(np.float64) + PROBABILITY_EPSILON)
        return softmax(log_probabilities / self.temperature + self.shift, axis=1)


def fit_calibration(probabilities: np.ndarray, targets: np.ndarray, class_counts: np.ndarray | None) -> Calibration:
    """Fits the temperature that minimizes the cross-entropy on validation images.

    Args:
        probabilities: Uncalibrated probabilities, of shape `(image_count, class_count)`.
        targets: The true class index of each image.
        class_counts: The training images of each class if training was class-balanced, otherwise None.
    """
    image_count, class_count = probabilities.shape
    shift = np.zeros(class_count) if class_counts is None else np.log(class_counts / class_counts.sum())
    log_probabilities = np.log(probabilities.astype(np.float64) + PROBABILITY_EPSILON)
    # Platt's label smoothing: a small validation set without errors must not drive the temperature to 0.
    smoothed_targets = (np.eye(class_count)[targets] * image_count + 1 / class_count) / (image_count + 1)

    def compute_loss(log_temperature: float) -> float:
        logits = log_probabilities / np.exp(log_temperature) + shift
        return -(smoothed_targets * log_softmax(logits, axis=1)).sum() / image_count

    optimum = minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded")
    return Calibration(float(np.exp(optimum.x)), shift.tolist())


def predict_classes(probabilities: np.ndarray, shift: Sequence[float]) -> np.ndarray:
    """Predicts class indices with the prior removed, so that class balancing still decides the prediction.

    Args:
        probabilities: Calibrated probabilities, of shape `(image_count, class_count)`.
        shift: `Calibration.shift`.
    """
    return (probabilities / np.exp(shift)).argmax(axis=1)


def predict_superclasses(probabilities: np.ndarray, shift: Sequence[float], superclasses: Sequence[int]) -> np.ndarray:
    """Predicts superclass indices: removes the prior as `predict_classes` does, then sums over each superclass.

    Args:
        probabilities: Calibrated probabilities, of shape `(image_count, class_count)`.
        shift: `Calibration.shift`.
        superclasses: The superclass index of each class.
    """
    return recombine(probabilities / np.exp(shift), superclasses).argmax(axis=1)

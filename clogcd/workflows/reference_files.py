"""Writes and reads reference.npz, the statistics against which a model scores out-of-distribution images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clogcd.data.arrays import ImageSubset
from clogcd.data.dataset import Dataset
from clogcd.metrics.out_of_distribution import FeatureReference, fit_reference, sample_across_groups
from clogcd.models.predictor import Prediction, Predictor
from clogcd.utils.io import write_atomically
from clogcd.workflows.run_files import report_damage

REFERENCE_FILE = "reference.npz"
MAX_TRAINING_COUNT, MAX_VALIDATION_COUNT = 512, 256


class ModelOutputs(NamedTuple):
    """One model's `Prediction` for the images at `indices` of a data set; `features` is the head's input."""

    indices: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray
    reference_features: np.ndarray


def compute_outputs(dataset: Dataset, indices: np.ndarray, predictor: Predictor) -> ModelOutputs:
    """Runs the single model of `predictor` on the images of `dataset` at `indices`."""
    return _label_prediction(indices, predictor.predict_with_features(ImageSubset(dataset.pixels, indices)))


def save_reference(
    directory: Path, dataset: Dataset, assignments: np.ndarray, predictor: Predictor, val_prediction: Prediction
) -> ModelOutputs:
    """Writes the reference of the model `predictor`, from the training and validation images in `assignments`.

    `val_prediction` is the model's result for all the validation images.

    Returns:
        The outputs for the sample of those images that it used.
    """
    groups = dataset.rows.group.to_numpy()
    train, val = (np.flatnonzero(assignments == name) for name in ("train", "val"))
    train_sample = sample_across_groups(groups[train], dataset.targets[train], MAX_TRAINING_COUNT)
    val_sample = sample_across_groups(groups[val], dataset.targets[val], MAX_VALIDATION_COUNT)
    parts = (
        compute_outputs(dataset, train[train_sample], predictor),
        [values[val_sample] for values in _label_prediction(val, val_prediction)],
    )
    outputs = ModelOutputs(*map(np.concatenate, zip(*parts, strict=True)))
    indices = outputs.indices
    reference = fit_reference(outputs.reference_features, groups[indices], assignments[indices] == "val")
    with write_atomically(directory / REFERENCE_FILE) as temporary_path:
        np.savez(temporary_path, **vars(reference))
    return outputs


def load_references(directories: Sequence[Path]) -> dict[int, FeatureReference]:
    """Returns the reference in each of the model `directories` that has one, by its index."""
    references = {}
    for index, directory in enumerate(directories):
        if (file := directory / REFERENCE_FILE).exists():
            with report_damage(file), np.load(file) as stored:
                references[index] = FeatureReference(**stored)
    return references


def _label_prediction(indices: np.ndarray, prediction: Prediction) -> ModelOutputs:
    probabilities, features, reference_features = prediction
    return ModelOutputs(indices, probabilities, features[:, 0], reference_features[:, 0])

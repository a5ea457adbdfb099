"""`clogcd.fit`: any method on the user's own backbone and arrays, without a run directory."""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from clogcd.config.schema import Config, ModelConfig, get_options
from clogcd.curriculum.method import create_method
from clogcd.data.arrays import convert_to_arrays
from clogcd.decomposition.inputs import convert_unlabelled
from clogcd.models.backbone_loading import check_backbone
from clogcd.models.devices import report_out_of_memory, select_device
from clogcd.models.hardware import detect_hardware
from clogcd.models.registry import BACKBONES
from clogcd.presets import resolve_config
from clogcd.training.class_metrics import ClassMetrics
from clogcd.training.data import TrainingData
from clogcd.training.trainer import Trainer, build_classifier
from clogcd.training.user_objects import check_callbacks, copy_optimizer
from clogcd.utils.console import show_progress
from clogcd.utils.errors import InputError, format_names
from clogcd.workflows.data_settings import apply_mirroring, choose_mirroring
from clogcd.workflows.dataset_reader import DatasetReader
from clogcd.workflows.hard_subclasses import compute_hard_mask, needs_hard_subclasses
from clogcd.workflows.levels import fit_decomposer
from clogcd.workflows.unlabelled import exclude_held_out_images

FILE_SETTINGS = {"out", *get_options("data", "split", "evaluation")} - {"split_seed"}
OPTIMIZER_SETTINGS = get_options("optimizer").keys() - {"optimizer", "batch_size", "l2", "label_smoothing"}
# Keywords of Keras's `compile` and `fit`, and what replaces them.
KERAS_KEYWORDS = {
    "class_weight": 'For weights that are inverse to the class frequencies, pass balance="weights" or "sampling".',
    "sample_weight": 'To balance the classes, pass balance="weights" or "sampling".',
    "loss": "The loss follows from `method`, `label_smoothing` and `l2`.",
}


@dataclass
class FitResult:
    """The result of `fit`.

    Attributes:
        model: The model that was best on validation, in built-in layers: images in, class probabilities out.
        classes: The class of each of its outputs.
        history: A row for each epoch.
        levels: In column j, each training image's sub-class within its class at level j + 1.
    """

    model: keras.Model
    classes: np.ndarray
    history: pd.DataFrame
    levels: np.ndarray


def fit(
    net: keras.Model | str,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any,
    optimizer: keras.Optimizer | str | None = None,
    metrics: Sequence | None = None,
    unlabelled: Any = None,
    callbacks: Sequence = (),
    verbose: bool = False,
    **settings: Any,
) -> FitResult:
    """Trains a copy of a backbone on data in memory.

    Args:
        net: A Keras backbone, a `.keras` file, or the name of a built-in one.
        x: An array of images, or a `tf.data.Dataset` or `PyDataset` of images and labels, which is read at each epoch.
        y: The labels of an array.
        validation_data: `(x, y)` or a data set. Keep its patients out of `x`.
        optimizer: A name as in `clogcd.train`, or a Keras optimizer. A copy of it trains all weights at its own
            learning rate.
        metrics: Keras metrics, computed on the classes in training and in validation.
        unlabelled: An array of more images for the autoencoder. Those in `validation_data` are omitted.
        callbacks: Keras callbacks.
        verbose: Whether to print the progress.
        **settings: The keywords of `clogcd.train`, except those about files and splits.

    Raises:
        InputError: If a setting or the data is invalid.
    """
    user_optimizer = copy_optimizer(optimizer) if isinstance(optimizer, keras.Optimizer) else None
    config = _resolve_fit_config(net, optimizer, settings)
    check_callbacks(callbacks, user_optimizer is not None)
    if y is None and config.curriculum.balance == "subclasses":
        raise InputError('balance="subclasses" needs arrays `x` and `y`: a data set may change its images each epoch.')
    images, labels = convert_to_arrays(x, y)
    is_pair = isinstance(validation_data, tuple | list)
    val_images, val_labels = convert_to_arrays(*validation_data) if is_pair else convert_to_arrays(validation_data)
    classes, targets = np.unique(labels, return_inverse=True)
    val_targets = pd.Index(classes).get_indexer(val_labels)
    if len(classes) < 2 or val_targets.min() < 0:
        raise InputError(
            "Training needs two or more classes, and every class of validation; "
            f"got {format_names(classes)} for training and {format_names(np.unique(val_labels))} for validation."
        )
    _check_images(images, val_images, config.model)
    config = apply_mirroring(config, choose_mirroring(config, images, targets, np.arange(len(targets))))
    method = create_method(config.curriculum)
    plan = method.build_plan(list(map(str, classes)), len(targets))
    if unlabelled is not None:
        if config.decomposition.features == "backbone":
            raise InputError("`unlabelled` trains the autoencoder, which features='backbone' does not use.")
        unlabelled = exclude_held_out_images(convert_unlabelled(unlabelled, images), val_images)
    with (
        show_progress() if verbose else nullcontext(),
        tempfile.TemporaryDirectory() as checkpoint_directory,
        select_device(config.run.device),
        report_out_of_memory(config.optimizer.batch_size),
    ):
        hardware = detect_hardware(config.run.precision, config.run.xla)
        class_metrics = ClassMetrics(metrics, plan.output_classes, method.build_output()) if metrics else None
        classifier, decomposer = build_classifier(config, plan, images.shape[1:], hardware), None
        if plan.max_level > 1:
            decomposer = fit_decomposer(config, images, labels, classifier.feature_extractor, unlabelled)
        levels = decomposer.levels_ if decomposer else np.zeros((len(targets), 1), int)
        read_epoch = DatasetReader(x, images, classes, decomposer).read_epoch if y is None else None
        data = TrainingData(images, targets, levels, val_images, val_targets, read_epoch)
        if needs_hard_subclasses(config):
            data = replace(data, is_hard=compute_hard_mask(data, classifier.feature_extractor))
        trainer = Trainer(
            config, plan, data, hardware, Path(checkpoint_directory), classifier, user_optimizer, class_metrics
        )
        result = trainer.train(callbacks)
    return FitResult(result.model, classes, pd.DataFrame(result.state.history), levels)


def _resolve_fit_config(net: keras.Model | str, optimizer: Any, settings: dict[str, Any]) -> Config:
    if invalid := FILE_SETTINGS & settings.keys():
        raise InputError(f"{format_names(sorted(invalid))} is for `clogcd.train`, which splits and scores files.")
    for name in KERAS_KEYWORDS.keys() & settings.keys():
        raise InputError(f"`clogcd.fit` has no `{name}`. {KERAS_KEYWORDS[name]}")
    if not isinstance(optimizer, keras.Optimizer):
        return resolve_config(net=net, optimizer=optimizer, **settings)
    if conflicts := OPTIMIZER_SETTINGS & settings.keys():
        raise InputError(
            f"{format_names(sorted(conflicts))} configures clogcd's optimizers, and has no effect on the "
            f"{type(optimizer).__name__} in `optimizer`. Set that in its constructor."
        )
    return resolve_config(net=net, optimizer="adam", **settings)  # only SGD's settings affect the model


def _check_images(images: np.ndarray, val_images: np.ndarray, config: ModelConfig) -> None:
    if images.ndim != 4 or images.shape[1:] != val_images.shape[1:]:
        raise InputError(
            f"Expected images of one shape; got {images.shape} for training and {val_images.shape} for validation."
        )
    if config.input_scale != "raw" and max(float(images.max()), -float(images.min())) <= 1:
        raise InputError(
            f"input_scale={config.input_scale!r} takes pixels from 0 to 255, but the largest is {images.max()}."
        )
    if isinstance(config.net, keras.Model):
        check_backbone(config.net, images.shape[1:])
    elif config.net in BACKBONES and images.shape[-1] != 3:
        raise InputError(
            f"{config.net} takes images with 3 channels; got shape {images.shape}. Repeat the gray channel."
        )

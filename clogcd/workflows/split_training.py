"""Decomposition and training on one split or fold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from clogcd.config.schema import Config
from clogcd.curriculum.plan import Plan
from clogcd.data.arrays import ImageSubset
from clogcd.data.dataset import Dataset
from clogcd.data.index.dataset_index import SPLIT_NAMES
from clogcd.data.preprocessing import Preprocessing
from clogcd.models.classifier import Classifier
from clogcd.models.devices import report_out_of_memory
from clogcd.models.hardware import Hardware
from clogcd.training.data import TrainingData
from clogcd.training.trainer import Trainer, build_classifier
from clogcd.training.user_objects import check_callbacks
from clogcd.utils.io import hash_json, write_csv
from clogcd.utils.progress import logger
from clogcd.workflows.data_settings import apply_mirroring
from clogcd.workflows.hard_subclasses import load_hard_mask, needs_hard_subclasses
from clogcd.workflows.levels import load_shared_levels
from clogcd.workflows.reference_files import save_reference
from clogcd.workflows.results import write_split_results
from clogcd.workflows.run_directory import read_description
from clogcd.workflows.run_files import read_table
from clogcd.workflows.unlabelled import load_unlabelled_images


def train_split(
    config: Config,
    dataset: Dataset,
    assignments: np.ndarray,
    plan: Plan,
    hardware: Hardware,
    directory: Path,
    callbacks: Sequence,
) -> None:
    """Trains or resumes one split, and writes its results.

    Args:
        config: The run's settings.
        dataset: The images.
        assignments: Each image's split.
        plan: The method's plan.
        hardware: The device and the dtype policy.
        directory: The run's or the fold's directory.
        callbacks: The user's Keras callbacks.
    """
    check_callbacks(callbacks)
    description = read_description(directory)
    config = apply_mirroring(config, description.get("mirrored", True))
    dataset = dataset.apply_preprocessing(Preprocessing.from_json(description["preprocessing"]))
    indices = [np.flatnonzero(assignments == name) for name in SPLIT_NAMES]
    train, val, test = ((ImageSubset(dataset.pixels, each), dataset.targets[each]) for each in indices)
    with report_out_of_memory(config.optimizer.batch_size):
        classifier = build_classifier(config, plan, dataset.pixels.shape[1:], hardware)
        levels = _load_levels(config, dataset, assignments, classifier, plan.max_level, directory / "subclasses.csv")
        data = TrainingData(*train, levels, *val)
        if needs_hard_subclasses(config):
            rows = dataset.rows.iloc[np.concatenate(indices[:2])]
            data = replace(data, is_hard=load_hard_mask(data, classifier.feature_extractor, rows, directory))
        trainer = Trainer(config, plan, data, hardware, directory / "checkpoints", classifier)
        result = trainer.train(callbacks, directory / "history.csv", test if config.run.score_iterations else None)
    logger.info("Scoring the model that was best on validation, and writing the report.")
    reference = save_reference(directory, dataset, assignments, result.predictor, result.val_prediction)
    write_split_results(dataset, assignments, levels, result, reference, directory)


def _load_levels(
    config: Config, dataset: Dataset, assignments: np.ndarray, classifier: Classifier, max_level: int, file: Path
) -> np.ndarray:
    indices = np.flatnonzero(assignments == "train")
    rows = dataset.rows.iloc[indices]
    columns = [f"g{level}" for level in range(2, max_level + 1)]
    if not file.exists():
        table = rows[["path", "label"]].copy()
        if columns:
            logger.info("Splitting each class into sub-classes.")
            images = ImageSubset(dataset.pixels, indices)
            digests = [*rows.file_digest, hash_json(dataset.preprocessing.to_json())]
            unlabelled = load_unlabelled_images(config, dataset, assignments)
            table[columns] = load_shared_levels(
                config, images, rows.label.to_numpy(str), classifier.feature_extractor, digests, unlabelled
            )[:, 1:]
        write_csv(file, table)
    return np.column_stack([np.zeros(len(indices), int), read_table(file, ["path", *columns])[columns].to_numpy(int)])

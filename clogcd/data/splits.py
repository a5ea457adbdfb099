"""Stratified splits and folds that never divide a group of images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clogcd.config.schema import SplitConfig
from clogcd.data.index.dataset_index import SPLIT_NAMES
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.text import normalize_text, sort_class_names

EXCLUDED, UNSAMPLED = "left out", "not sampled"
EXCLUSION_REASONS = {
    EXCLUDED: "its patient or a copy is in a held-out part",
    UNSAMPLED: "it is not in the subset of the training images",
}
MIN_CLASS_IMAGES = 3


def make_splits(rows: pd.DataFrame, config: SplitConfig) -> list[np.ndarray]:
    """Assigns the images to training, validation and test. A predefined split is kept, and completed if necessary.

    Args:
        rows: One row for each image, with `label`, `group`, `split` and `fold`.
        config: The split's settings.

    Returns:
        One array for each fold, or one in total, with each image's entry of `SPLIT_NAMES` or `EXCLUSION_REASONS`.

    Raises:
        InputError: If there are too few classes, images or groups, or `folds` conflicts with a predefined split.
    """
    labels = rows.label.to_numpy()
    groups = rows.group.to_numpy() if config.split == "group" else np.arange(len(rows))
    predefined = rows.split.to_numpy(dtype=object)
    _check_classes(labels)
    if config.folds and predefined.any():
        raise InputError(
            f"The data has a split of its own, and {format_option('folds', config.folds)} would train on its test "
            f"images. Omit {format_option('folds')}, or pass {format_option('ignore_split', True)}."
        )
    if config.folds:
        folds = _assign_folds(rows, groups, config)
        initial_assignments = [np.where(folds == fold, "test", "train").astype(object) for fold in np.unique(folds)]
    else:
        initial_assignments = [predefined if predefined.any() else np.full(len(rows), "train", object)]
    splits = [_complete_split(initial, labels, groups, config) for initial in initial_assignments]
    for assignments in splits:
        if config.training_subset < 1:
            _subsample_training_images(assignments, labels, groups, config)
        _check_assignments(assignments, labels, groups)
    return splits


def assign_stratified_groups(
    labels: np.ndarray, groups: np.ndarray, fractions: Sequence[float], seed: int
) -> np.ndarray:
    """Assigns whole groups to splits greedily, so that every class approximates `fractions`.

    A class's first groups go to the splits in order, so even the smallest class occurs in the first split.

    Args:
        labels: Each image's class.
        groups: Each image's group.
        fractions: The target fraction of each split.
        seed: The seed of the order of the groups.

    Returns:
        Each image's index into `fractions`.
    """
    _, group_indices = np.unique(groups, return_inverse=True)
    _, class_indices = np.unique(labels.astype(str), return_inverse=True)
    counts = np.zeros((group_indices.max() + 1, class_indices.max() + 1))
    np.add.at(counts, (group_indices, class_indices), 1)
    counts /= counts.sum(axis=0)
    # Large groups and rare classes go first, while the splits have capacity. The noise makes seeds differ.
    priority = counts.max(axis=1) * np.random.default_rng(seed).lognormal(size=len(counts))
    target_fractions = np.asarray(fractions)[:, None]
    assigned_fractions = np.zeros((len(fractions), counts.shape[1]))
    split_indices = np.empty(len(counts), int)
    for group in np.argsort(-priority):
        group_fractions = counts[group]
        lacks_class = ((assigned_fractions == 0) & (group_fractions > 0)).any(axis=1)
        added_chi_square = (group_fractions * (2 * assigned_fractions + group_fractions) / target_fractions).sum(axis=1)
        split_indices[group] = split = lacks_class.argmax() if lacks_class.any() else added_chi_square.argmin()
        assigned_fractions[split] += group_fractions
    return split_indices[group_indices]


def _complete_split(assignments: np.ndarray, labels: np.ndarray, groups: np.ndarray, config: SplitConfig) -> np.ndarray:
    """Excludes the images that leak across `assignments`, then draws the missing splits from the training images."""
    assignments = assignments.copy()
    assignments[(assignments != "test") & np.isin(groups, groups[assignments == "test"])] = EXCLUDED
    assignments[(assignments == "train") & np.isin(groups, groups[assignments == "val"])] = EXCLUDED
    fractions = {
        "train": 1 - config.val_fraction - config.test_fraction,
        "test": config.test_fraction,
        "val": config.val_fraction,
    }
    if config.folds:
        fractions["train"] = 1 - config.val_fraction
    names = [name for name in fractions if name == "train" or name not in assignments]
    is_training = assignments == "train"
    if is_training.any():
        name_indices = assign_stratified_groups(
            labels[is_training], groups[is_training], [fractions[name] for name in names], config.split_seed
        )
        assignments[is_training] = np.array(names, object)[name_indices]
    return assignments


def _subsample_training_images(
    assignments: np.ndarray, labels: np.ndarray, groups: np.ndarray, config: SplitConfig
) -> None:
    indices, fraction = np.flatnonzero(assignments == "train"), config.training_subset
    if len(indices):
        parts = assign_stratified_groups(labels[indices], groups[indices], [fraction, 1 - fraction], config.split_seed)
        assignments[indices[parts == 1]] = UNSAMPLED


def _assign_folds(rows: pd.DataFrame, groups: np.ndarray, config: SplitConfig) -> np.ndarray:
    if config.folds == "table":
        folds = rows.fold.map(normalize_text)
        names = sort_class_names(folds)
        if "" in names or len(names) < 2:
            raise InputError(
                f"{format_option('folds', 'table')} needs a `fold` column with two or more folds, filled in every row."
            )
        return pd.Index(names).get_indexer(folds)
    fold_count = int(config.folds)
    folds = assign_stratified_groups(rows.label.to_numpy(), groups, [1 / fold_count] * fold_count, config.split_seed)
    if len(np.unique(folds)) < fold_count:
        raise InputError(
            f"{format_option('folds', fold_count)} needs at least {fold_count} patients or distinct images in a class; "
            f"there are {_format_group_counts(rows.label.to_numpy(), groups)}."
        )
    return folds


def _check_classes(labels: np.ndarray) -> None:
    counts = pd.Series(labels).value_counts()
    if len(counts) < 2:
        raise InputError(f"There is only one class, {format_names(counts.index)}. Training needs at least two.")
    if len(small_classes := counts[counts < MIN_CLASS_IMAGES]):
        details = "; ".join(f"the class {name!r} has only {count}" for name, count in small_classes.items())
        raise InputError(f"Each class needs at least {MIN_CLASS_IMAGES} images, one for each split: {details}.")


def _check_assignments(assignments: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
    if missing_classes := set(labels) - set(labels[assignments == "train"]):
        raise InputError(
            f"The class {format_names(sorted(missing_classes))} has no image left for training: all are held out, or "
            "share a patient or a duplicate with held-out images. Every class needs at least one training patient."
        )
    if empty_splits := [split for split in SPLIT_NAMES if split not in assignments]:
        raise InputError(
            f"There are too few patients or distinct images to fill the {' and '.join(empty_splits)} split: "
            f"{_format_group_counts(labels, groups)}. At least 3 are needed in a class. "
            "If one ID covers many patients, provide the correct IDs in a table or with "
            f"{format_option('patient_pattern')}. `clogcd audit` lists the sources of grouping, and "
            f"{format_option('infer_groups', False)} disables the inferred ones."
        )


def _format_group_counts(labels: np.ndarray, groups: np.ndarray) -> str:
    return ", ".join(f"{len(set(groups[labels == name]))} in {name!r}" for name in sort_class_names(labels))

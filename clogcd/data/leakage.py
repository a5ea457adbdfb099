"""Checks a split for leakage between patients and copies, and describes what was verified."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clogcd.config.schema import SplitConfig
from clogcd.data.dataset import Dataset
from clogcd.data.grouping.groups import Grouping
from clogcd.data.index.dataset_index import SPLIT_NAMES
from clogcd.utils.errors import InputError, format_bullets, format_option

MAX_LISTED_SOURCES = 5
MAX_LISTED_ROWS = 10


def check_grouping(dataset: Dataset, config: SplitConfig) -> None:
    """Rejects a split by group if the groups are ambiguous or incomplete.

    Args:
        dataset: The grouped images.
        config: The settings; `split` and `allow_missing_ids` are used.

    Raises:
        InputError: If a source of grouping is ambiguous, or if the table's patient column leaves images without an ID.
    """
    grouping, rows = dataset.grouping, dataset.rows
    if config.split == "image":
        return
    if grouping.ambiguous:
        choices = [
            f"{each.source.description} ({each.value_count} values, such as "
            f"{each.source.values[int(np.argmax(each.codes >= 0))]!r}): {format_option(*each.source.option)}"
            for each in grouping.ambiguous[:MAX_LISTED_SOURCES]
        ]
        raise InputError(
            "The data may group its images by patient, slide or the like, but the grouping is ambiguous. "
            f"If one of these identifies the patient, pass its option:{format_bullets(choices)}\n"
            f"If there is no such grouping, pass {format_option('infer_groups', False)}."
        )
    missing = rows[(rows.patient == "") & (rows.case == "")]
    if dataset.has_patient_column and len(missing) and not config.allow_missing_ids:
        listed = list(missing["where"].where(missing["where"] != "", missing.path)[:MAX_LISTED_ROWS])
        raise InputError(
            f"The patient is empty, or a placeholder such as #N/A, for {len(missing)} of {len(rows)} images "
            f"({', '.join(listed)}{', …' * (len(missing) > len(listed))}), so their patients could cross the split. "
            f"Fill in the IDs, or pass {format_option('allow_missing_ids', True)} to count each such image as a "
            "separate patient."
        )


def find_leaked_images(groups: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """Returns a mask of the test images whose entry in `groups` also occurs in training, by `assignments`."""
    return (assignments == "test") & np.isin(groups, groups[assignments == "train"])


def describe_grouping(grouping: Grouping) -> str:
    """Describes the sources of `grouping` and the number of images without an ID, as sentences."""
    image_count, missing_count = len(grouping.id_groups), int((~grouping.has_id).sum())
    if not grouping.sources:
        return f"No patient IDs are known: all {image_count} images are without an ID."
    names = " and ".join(f"{each.source.description} ({each.value_count} values)" for each in grouping.sources)
    missing = f"{missing_count} of {image_count} images have no ID" if missing_count else "every image has an ID"
    unique = "" if grouping.joins_images else " No two images share an ID, so the IDs join nothing."
    return f"IDs come from {names}; {missing}.{unique}"


def describe_split(dataset: Dataset, splits: Sequence[np.ndarray], config: SplitConfig) -> str:
    """Returns the statement about the split for the plan and the report. Leakage is measured, not assumed.

    Args:
        dataset: The grouped images.
        splits: The split assignments of each fold, from `make_splits`.
        config: The settings that produced `splits`.
    """
    rows = dataset.rows
    groups, copy_sizes = rows.group.to_numpy(), rows.copy_group.value_counts()
    copy_sizes = copy_sizes[copy_sizes > 1]
    copies = f"{copy_sizes.sum()} images in {len(copy_sizes)} groups" if len(copy_sizes) else "none"
    link = "an ID or a detected copy" if dataset.grouping.joins_images else "a detected copy"
    if any(_count_crossing_groups(groups, assignments) for assignments in splits):
        leaked_count = sum(int(find_leaked_images(groups, assignments).sum()) for assignments in splits)
        test_count = sum(int((assignments == "test").sum()) for assignments in splits)
        outcome = f"Groups cross the split: {leaked_count} of {test_count} test images are linked to a training image"
        outcome += f" by {link}, which inflates the scores." if leaked_count else "."
    else:
        outcome = f"No image is linked to another part of the split by {link}."
    unit = "by image, as in the papers" if config.split == "image" else "by group"
    if config.training_subset < 1:
        unit += f", with a subset of {100 * config.training_subset:g}% of the training images"
    return (
        f"{_describe_origin(rows, config)}, {unit}. {describe_grouping(dataset.grouping)} "
        f"The search for copies found {copies}. {outcome}"
    )


def _describe_origin(rows: pd.DataFrame, config: SplitConfig) -> str:
    if config.folds == "table":
        return "Cross-validation on the table's own folds"
    if config.folds:
        return f"{config.folds}-fold stratified cross-validation"
    return "The data's own split" if (rows.split != "").any() else "A stratified random split"


def _count_crossing_groups(groups: np.ndarray, assignments: np.ndarray) -> int:
    is_used = np.isin(assignments, SPLIT_NAMES)
    return int((pd.Series(assignments[is_used]).groupby(groups[is_used]).nunique() > 1).sum())

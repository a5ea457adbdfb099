"""Counts the images at each step from files to splits, without naming any."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clogcd.data.dataset import Dataset
from clogcd.data.splits import EXCLUSION_REASONS

SPLIT_TITLES = {"train": "Training", "val": "Validation", "test": "Test"}


class FlowNode(NamedTuple):
    """A box of the flow diagram: its `title`, and its counts as `text`."""

    title: str
    text: str


class ImageFlow(NamedTuple):
    """The flow diagram. A count that differs between folds is a range.

    Attributes:
        found_count: The number of files, or entries of a table or an archive.
        exclusions: The number that were not read, by reason.
        included: The readable images.
        left_out: The number of those that no split has, by reason.
        splits: The images of each split.
    """

    found_count: int
    exclusions: dict[str, int]
    included: FlowNode
    left_out: dict[str, str]
    splits: list[FlowNode]


def build_image_flow(dataset: Dataset, splits: Sequence[np.ndarray]) -> ImageFlow:
    """Builds the flow of `dataset`, given each image's split in each fold of `splits`."""
    rows = dataset.rows
    exclusions = dataset.ignored_counts + Counter({"unreadable files": len(dataset.unreadable)})  # drops zeros

    def build_node(title: str, masks: list[np.ndarray]) -> FlowNode:
        text = f"{_format_range([mask.sum() for mask in masks])} images"
        if (rows.patient != "").all():
            text += f" of {_format_range([rows.patient[mask].nunique() for mask in masks])} patient or lesion IDs"
        return FlowNode(title, f"{text}, in {_format_range([rows.group[mask].nunique() for mask in masks])} groups")

    left_out_counts = {reason: [(each == name).sum() for each in splits] for name, reason in EXCLUSION_REASONS.items()}
    return ImageFlow(
        found_count=len(rows) + exclusions.total(),
        exclusions=dict(exclusions.most_common()),
        included=build_node("Included", [np.ones(len(rows), bool)]),
        left_out={reason: _format_range(counts) for reason, counts in left_out_counts.items() if any(counts)},
        splits=[build_node(title, [each == name for each in splits]) for name, title in SPLIT_TITLES.items()],
    )


def _format_range(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))

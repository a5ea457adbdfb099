"""The columns and notes that the result tables share. Each measured value is followed by the published one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from clogcd.config.stored_files import RunRecord
from clogcd.data.manifests import load_manifest
from clogcd.models.registry import BACKBONES
from clogcd.reporting.tables import format_percent

SELECTION_NOTE = "Measured scores are those of the checkpoint that was best on validation, as means over the seeds."


def compute_mean_score(records: list[RunRecord], metric: str, section: str = "test") -> float | None:
    """Returns the mean of `metric` over `records`, or None if it is undefined in one.

    Args:
        records: The repeats of one row.
        metric: The key of the score.
        section: The key of the scores in a record's metrics. A record without it contributes its test score.
    """
    values = [record["metrics"].get(section, record["metrics"]["test"]).get(metric) for record in records]
    return None if None in values else float(np.mean(values))


def format_mean_score(records: list[RunRecord], metric: str) -> str:
    """Returns the mean test `metric` of `records` in percent, or "" if there are none."""
    return format_percent(compute_mean_score(records, metric), 2) if records else ""


def get_published_scores(dataset: str, *keys: str) -> Any:
    """Returns the entry at the path `keys` among the published scores of `dataset`, or an empty one."""
    scores = load_manifest(dataset).published
    for key in keys:
        scores = scores.get(key, {})
    return scores


def interleave_scores(measured: list[str], published: list[float], decimals: int) -> list[str]:
    """Returns each of `measured`, followed by its `published` value with `decimals` digits, if there are any."""
    published_texts = [f"{value:.{decimals}f}" for value in published] or [""] * len(measured)
    return [text for pair in zip(measured, published_texts, strict=True) for text in pair]


def interleave_headings(names: Iterable[str], suffix: str = "published") -> list[str]:
    """Returns the headings for `interleave_scores`: each of `names`, without and with `suffix`."""
    return [heading for name in names for heading in (name, f"{name} {suffix}")]


def format_hardware_notes(records: list[RunRecord]) -> list[str]:
    """Returns a note that lists the devices and precisions of `records`, or no note if there are none."""
    devices = {f"{record['hardware']['device']}, {record['hardware']['precision']}" for record in records}
    return [f"Measured on: {'; '.join(sorted(devices))}."] if devices else []


def get_backbone_title(net: str) -> str:
    """Returns the display name of the backbone `net`."""
    return BACKBONES[net].title if net in BACKBONES else "own backbone"


class ConditionNotes:
    """Numbers the conditions of a table's rows in the order of their first use."""

    def __init__(self) -> None:
        self._markers: dict[str, str] = {}

    def assign_marker(self, conditions: str) -> str:
        """Returns the marker, such as "(1)", of the note that states `conditions`."""
        return self._markers.setdefault(conditions, f"({len(self._markers) + 1})")

    def format_notes(self) -> list[str]:
        """Returns the note of each marker."""
        return [f"{marker} {conditions}." for conditions, marker in self._markers.items()]

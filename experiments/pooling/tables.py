"""The tables of pooled comparisons, from the files that `compare --keep-records` writes."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from clogcd.reporting.summaries import SCORE_NAMES
from clogcd.reporting.tables import Table, format_interval, format_percent
from clogcd.studies.paired_predictions import NAME_INFIX, read_paired_predictions
from clogcd.studies.records import read_record
from clogcd.utils.errors import InputError
from pooling.differences import PairedScore, compute_paired_score, pool_differences

REFERENCE = "baseline"


class Comparison(NamedTuple):
    """One data set's test `images`, and each method's `predictions` of shape `(seed_count, image_count)`."""

    images: pd.DataFrame
    predictions: dict[str, np.ndarray]


def load_comparisons(directory: Path) -> dict[str, Comparison]:
    """Returns the comparison of each data set in the record `directory`.

    Raises:
        InputError: If there is none, if a data set has two, or if one cannot be pooled.
    """
    comparisons = {}
    for file in sorted(directory.glob(f"*{NAME_INFIX}*.csv")):
        if (name := file.name.rpartition(NAME_INFIX)[0]) in comparisons:
            raise InputError(f"{directory} has more than one comparison on {name}, which would count twice.")
        comparisons[name] = _load_comparison(file)
    if not comparisons:
        raise InputError(f"{directory} has no predictions. `clogcd compare --keep-records` writes them.")
    return comparisons


def build_pooled_table(comparisons: dict[str, Comparison], metric: str) -> Table:
    """Returns each method's `metric` and difference on each data set, and the mean difference if it ran on all."""
    by_method: dict[str, dict[str, PairedScore]] = defaultdict(dict)
    for name, (images, predictions) in comparisons.items():
        for method, predicted in predictions.items():
            by_method[method][name] = compute_paired_score(images, predicted, predictions[REFERENCE], metric)
    rows = []
    for method, scores in by_method.items():
        cells = {name: _format_score(score, method) for name, score in scores.items()}
        is_pooled = method != REFERENCE and len(scores) == len(comparisons)
        pooled = _format_difference(list(scores.values())) if is_pooled else ""
        rows.append([method, *(cells.get(name, "") for name in comparisons), pooled])
    title = f"Test {SCORE_NAMES[metric].lower()} in %, and the difference from the baseline (95% interval)"
    return Table(title, ["Method", *comparisons, "Mean difference"], rows)


def _load_comparison(file: Path) -> Comparison:
    images, predictions = read_paired_predictions(file)
    if images.fold.nunique() < 2:
        raise InputError(f"{file} is from one split. Pooling needs comparisons with --folds.")
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    steps = set()
    for name in predictions:
        if not ((record_file := file.with_name(f"{name}.json")).is_file() and (record := read_record(record_file))):
            raise InputError(f"{file} has a column for the run {name}, whose record is not beside it.")
        method, seed = record["settings"]["method"], record["settings"]["seed"]
        if seed in columns[method]:
            raise InputError(f"{file} has more than one variant of {method}. Pooling compares methods alone.")
        columns[method][seed] = name
        steps.add(record["metrics"]["steps"])
    if REFERENCE not in columns:
        raise InputError(f"{file} has no finished run of the baseline.")
    if len(steps) > 1:
        raise InputError(f"The runs of {file} have from {min(steps)} to {max(steps)} steps. Pooling needs equal steps.")
    return Comparison(images, {name: predictions[list(each.values())].to_numpy().T for name, each in columns.items()})


def _format_score(score: PairedScore, method: str) -> str:
    return format_percent(score.score) + ("" if method == REFERENCE else f"; {_format_difference([score])}")


def _format_difference(scores: list[PairedScore]) -> str:
    mean, interval = pool_differences(scores)
    return f"{100 * mean:+.1f} ({format_interval(interval)})"

"""Reads a run's stored results. A damaged file raises an error that names it."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clogcd.config.stored_files import RunDescription, RunMetrics
from clogcd.metrics.classification import compute_confusion_matrix
from clogcd.metrics.decision_rule import get_probability_columns
from clogcd.metrics.prediction_tables import encode_predictions
from clogcd.utils.errors import InputError, format_names
from clogcd.utils.io import DamagedFileError, format_csv, hash_text, read_csv, read_json
from clogcd.utils.outputs import OutputDirectory
from clogcd.utils.shapes import Number, check_shape
from clogcd.workflows.stored_shapes import EXAMPLES_SHAPE, POOLED_METRICS_SHAPE, SPLIT_METRICS_SHAPE

PREDICTION_FILES = {"test": "predictions.csv", "val": "val_predictions.csv"}
EMBEDDINGS_FILE = "embeddings.npz"
SPLIT_COLUMNS = ["path", "label", "group", "split"]
FOLD_COLUMNS = ["path", "label", "group", "fold"]
HISTORY_COLUMNS = ["stage", "level", "epoch", "loss", "val_accuracy", "val_balanced_accuracy", "val_loss", "steps"]


@contextmanager
def report_damage(file: Path) -> Iterator[None]:
    """Converts a failure to decode `file` within the block, of whatever type its library raises, to InputError."""
    if not file.exists():
        raise InputError(f"{file} is missing. Restore it from a copy.")
    try:
        yield
    except InputError, PermissionError, MemoryError:
        raise
    except Exception as error:
        raise DamagedFileError(file, error if file.stat().st_size else "it is empty") from error


def read_metrics(directory: Path, description: RunDescription) -> RunMetrics:
    """Returns the metrics.json of the finished run `description` in `directory`."""
    file, classes = directory / "metrics.json", description["classes"]
    metrics = read_json(file)
    check_shape(file, metrics, POOLED_METRICS_SHAPE if description["folds"] else SPLIT_METRICS_SHAPE)
    if (
        len(metrics["calibration"]["shift"]) != len(classes)
        or list(metrics["counts"]) != classes
        or metrics["largest_class"]["class"] not in classes
    ):
        raise DamagedFileError(file, f"its classes differ from those in config.json, {format_names(classes)}")
    if "decision_rule" in metrics or description["settings"].get("positive_class"):
        _check_decision_rule(file, metrics, description)
    return metrics


def _check_decision_rule(file: Path, metrics: Any, description: RunDescription) -> None:
    """Raises InputError unless `metrics` has the rule that the settings require, so that none is silently dropped."""
    settings = description["settings"]
    has_target = bool(settings.get("target_sensitivity") or settings.get("target_specificity"))
    shape = {"positive_classes": [str], "threshold": Number if has_target else type(None)}
    check_shape(file, metrics, {"decision_rule": shape})
    names = set(metrics["decision_rule"]["positive_classes"])
    if not names < set(description["classes"]) or bool(names) != bool(settings.get("positive_class")):
        raise DamagedFileError(file, "its positive classes differ from those in config.json")


def read_table(file: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Returns the `columns` of the stored CSV `file`, as text. None of their cells may be empty."""
    with report_damage(file):
        table = read_csv(file)
    if missing := [name for name in columns if name not in table]:
        raise DamagedFileError(file, f"it has no comma-separated column {format_names(missing)}")
    table = table[list(columns)]
    if table.empty or (table.fillna("") == "").any(axis=None):
        raise DamagedFileError(file, "it has no rows" if table.empty else "it has an incomplete row")
    if "path" in table and not table.path.is_unique:
        raise DamagedFileError(file, f"it repeats the path {table.path[table.path.duplicated()].iloc[0]!r}")
    return table


def read_unchanged_table(file: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Like `read_table`, for all the `columns` that were written. Their cells must match the recorded checksum.

    Line ends, quoting, a byte-order mark and added columns do not count. Format 1 recorded no checksums.
    """
    table, recorded = (
        read_table(file, columns),
        OutputDirectory(file.parent, "train").read_checksums([file.name])[file.name],
    )
    if recorded and hash_text(format_csv(table)) not in recorded:
        raise DamagedFileError(file, "its rows have changed since clogcd wrote it, as they can in a spreadsheet")
    return table


def read_predictions(
    directory: Path, classes: list[str], metrics: Mapping[str, Any], split: str = "test"
) -> pd.DataFrame:
    """Returns the predictions for `split` in `directory`, with these `classes`. They must give its `metrics`."""
    file = directory / PREDICTION_FILES[split]
    table = read_table(file, ["path", "label", "predicted", *get_probability_columns(classes)])
    with report_damage(file):
        targets, predicted, probabilities = encode_predictions(table, classes)
    if (
        min(targets.min(), predicted.min()) < 0
        or compute_confusion_matrix(targets, predicted, len(classes)).tolist() != metrics[split].get("confusion_matrix")
        or not np.allclose(probabilities.sum(axis=1), 1, atol=1e-3)
    ):
        raise DamagedFileError(file, f"its rows do not give the {split} scores in metrics.json")
    return table


def read_test_rows(directory: Path, description: RunDescription, metrics: RunMetrics) -> pd.DataFrame:
    """Returns the predictions of the run in `directory`, with each `group` and any `fold`, in the split's order."""
    if description["folds"]:
        assignments = read_unchanged_table(file := directory / "folds.csv", FOLD_COLUMNS)
    else:
        assignments = read_unchanged_table(file := directory / "split.csv", SPLIT_COLUMNS).query("split == 'test'")
    table = assignments.filter(FOLD_COLUMNS).merge(read_predictions(directory, description["classes"], metrics))
    if not len(table) == len(assignments) == metrics["test"]["images"]:
        raise DamagedFileError(file, "its test images differ from those in predictions.csv")
    return table


def check_model_file(file: Path) -> None:
    """Raises InputError unless every member of the Keras or NumPy archive `file` matches its checksum."""
    with report_damage(file), zipfile.ZipFile(file) as archive:
        if member := archive.testzip():
            raise DamagedFileError(file, f"its member {member} fails its checksum")


def check_fold_results(directory: Path, description: RunDescription) -> None:
    """Raises InputError if a file of the finished fold in `directory`, which pooling reads, is damaged."""
    metrics = read_metrics(directory, description)
    read_test_rows(directory, description, metrics)
    if "decision_rule" in metrics:  # format 1 has no val_predictions.csv
        read_predictions(directory, description["classes"], metrics, "val")
    check_model_file(directory / "model.keras")
    if (directory / EMBEDDINGS_FILE).exists():
        check_model_file(directory / EMBEDDINGS_FILE)
    with report_damage(file := directory / "history.csv"):
        read_table(file, ["epoch"])
        history = pd.read_csv(file)
        history[HISTORY_COLUMNS].astype(float)
        if len(history) != metrics["epochs"] or history.steps.sum() != metrics["steps"]:
            raise DamagedFileError(file, f"it does not have the {metrics['epochs']} epochs that metrics.json counts")
    with report_damage(file := directory / "figures" / "pictures.json"):
        check_shape(file, read_json(file), EXAMPLES_SHAPE)


def check_subclasses(directory: Path) -> None:
    """Raises InputError unless subclasses.csv in `directory` gives each training image a sub-class at each level."""
    with report_damage(file := directory / "subclasses.csv"):
        columns = list(read_csv(file).filter(regex=r"^g\d+$"))
    table = read_unchanged_table(file, ["path", "label", *columns])
    training_rows = read_table(directory / "split.csv", SPLIT_COLUMNS).query("split == 'train'")
    if list(table.path) != list(training_rows.path):
        raise DamagedFileError(file, "its rows are not the training images of split.csv")
    for level, column in enumerate(columns, 2):
        if not table[column].isin(map(str, range(level))).all():
            raise DamagedFileError(file, f"its column {column} must have integers from 0 to {level - 1}")

"""A finished run's settings and scores as one small file, from which tables are built without the model."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from clogcd.config.schema import CurriculumConfig
from clogcd.config.stored_files import RunRecord
from clogcd.curriculum.plan import count_epochs
from clogcd.utils.errors import InputError
from clogcd.utils.io import read_json, write_text
from clogcd.utils.outputs import OutputDirectory
from clogcd.workflows.migrations import complete_settings, find_format_1_overrides
from clogcd.workflows.run_directory import check_versioned_shape, read_description
from clogcd.workflows.run_files import read_metrics, report_damage
from clogcd.workflows.stored_shapes import DATA_SHAPE, HARDWARE_SHAPE, RECORDED_METRICS_SHAPE, SETTINGS_SHAPE

RECORD_VERSION = 2
RECORDED_METRICS = (
    *("val", "test", "unseen", "mean", "largest_class", "counts"),
    *("epochs", "steps", "training_seconds", "selected", "iterations"),
)
OMITTED_DETAILS = ("per_class", "per_case", "subgroups", "decision_curve", "bins")
RECORD_SHAPE = {
    "settings": SETTINGS_SHAPE,
    "data": DATA_SHAPE,
    "classes": [str],
    "hardware": HARDWARE_SHAPE,
    "versions": {"*": str},
    "metrics": RECORDED_METRICS_SHAPE,
}


def make_record(directory: Path) -> RunRecord:
    """Returns the record of the finished run in `directory`."""
    description = read_description(directory)
    metrics: Any = read_metrics(directory, description)
    return {
        "record_version": RECORD_VERSION,
        "settings": description["identity"],
        "overrides": _remove_implied_budget(description["overrides"], description["identity"], metrics),
        "data": description["data"],
        "classes": description["classes"],
        "hardware": description["hardware"],
        "versions": description["versions"],
        "metrics": {name: _abridge_value(metrics[name]) for name in RECORDED_METRICS if name in metrics},
    }


def format_record(record: RunRecord) -> str:
    """Returns `record` as JSON with a line for each key."""
    return "{\n" + ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in record.items()) + "\n}\n"


def write_record(directory: Path, record_directory: Path) -> None:
    """Writes the record of the run in `directory` into `record_directory`, under the run's name."""
    record, file = make_record(directory), record_directory / f"{directory.name}.json"
    with suppress(InputError, OSError):
        if read_record(file) == record:  # it may be in an earlier version, or lack a checksum
            return
    with get_record_output(record_directory).stage_files() as staging_directory:
        write_text(staging_directory / file.name, format_record(record))


def check_record_outputs(directories: Iterable[Path], record_directory: Path) -> None:
    """Raises InputError if a record of the runs `directories` would replace a user's work in `record_directory`."""
    get_record_output(record_directory).check_replaceable(f"{directory.name}.json" for directory in directories)


def get_record_output(record_directory: Path) -> OutputDirectory:
    """Returns the writer of the files in `record_directory`."""
    return OutputDirectory(record_directory, "--keep-records", "keep_records")


def find_finished_runs(source: Path) -> list[Path]:
    """Returns the finished run directories below `source`, without their folds."""
    directories = {file.parent for file in source.rglob("metrics.json") if (file.parent / "config.json").exists()}
    return sorted(directory for directory in directories if not (directory.parent / "config.json").exists())


def read_records(source: Path) -> list[RunRecord]:
    """Returns the records in the directory `source`, and those of the finished runs below it.

    Raises:
        InputError: If `source` is not a directory, or if a record is damaged or from a newer clogcd.
    """
    if not source.is_dir():
        raise InputError(f"{source} is not a directory of runs or records.")
    records = list(map(make_record, find_finished_runs(source)))
    for file in sorted(source.glob("*.json")):
        if (record := read_record(file)) and record not in records:
            records.append(record)
    return records


def migrate_record(stored: dict[str, Any]) -> RunRecord:
    """Returns a `stored` record in the current version. Version 1 lacks `overrides`, which its defaults determine."""
    settings = complete_settings(stored["settings"])
    if stored["record_version"] == 1:
        overrides = find_format_1_overrides(settings, stored["data"]["name"])
        overrides = _remove_implied_budget(overrides, settings, stored["metrics"])
    else:
        overrides = stored["overrides"]
    return {
        "record_version": RECORD_VERSION,
        "settings": settings,
        "overrides": overrides,
        "data": stored["data"],
        "classes": stored["classes"],
        "hardware": stored["hardware"],
        "versions": stored["versions"],
        "metrics": stored["metrics"],
    }


def has_implied_budget(settings: dict[str, Any], metrics: dict[str, Any]) -> bool:
    """Whether `total_epochs` only restates `image_budget`, as it does when a study gives all runs equal epochs.

    The method's stage count is ignored, so that the answer is the same for all runs of a study.

    Args:
        settings: A run's settings.
        metrics: Its metrics, which count the training images.
    """
    training_image_count = sum(counts["train"] for counts in metrics["counts"].values())
    config = CurriculumConfig(image_budget=settings["image_budget"], min_epochs=settings["min_epochs"])
    return settings["preset"] == "fast" and settings["total_epochs"] == count_epochs(config, 1, training_image_count)


def _remove_implied_budget(overrides: list[str], settings: dict[str, Any], metrics: dict[str, Any]) -> list[str]:
    return [name for name in overrides if name != "total_epochs" or not has_implied_budget(settings, metrics)]


def read_record(file: Path) -> RunRecord | None:
    """Returns the record in `file`, or None if it is JSON and neither its keys nor its name are a record's."""
    stored = read_json(file)
    if not (isinstance(stored, dict) and "record_version" in stored) and not re.search(r"-seed\d+(-|$)", file.stem):
        return None
    check_versioned_shape(file, stored, "record_version", RECORD_VERSION, RECORD_SHAPE)
    with report_damage(file):
        return migrate_record(stored)


def _abridge_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _abridge_value(item) for name, item in value.items() if name not in OMITTED_DETAILS}
    if isinstance(value, list):
        return list(map(_abridge_value, value))
    return round(value, 6) if isinstance(value, float) else value

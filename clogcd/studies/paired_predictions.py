"""The test predictions of a comparison's runs as one table beside their records, without paths or patient IDs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from clogcd.studies.records import get_record_output
from clogcd.utils.io import hash_json, read_csv, write_csv
from clogcd.workflows.run import Run
from clogcd.workflows.run_files import read_test_rows, report_damage

NAME_INFIX = "-predictions-"
IMAGE_COLUMNS = ["fold", "group", "label"]


def write_paired_predictions(runs: Sequence[Run], dataset_name: str, record_directory: Path) -> None:
    """Writes each test image's fold, group number and class index, and the index that each of `runs` predicted.

    The runs share a split. The file's name has `dataset_name` and a hash of their names, which head their columns.
    """
    tables = {run.path.name: read_test_rows(run.path, run.config, run.metrics) for run in runs}
    rows, classes = tables[runs[0].path.name], pd.Index(runs[0].classes)
    columns = {
        "fold": rows.get("fold", 1),
        "group": rows.group.factorize()[0],
        "label": classes.get_indexer(rows.label),
    }
    columns |= {name: classes.get_indexer(table.predicted) for name, table in tables.items()}
    with get_record_output(record_directory).stage_files() as directory:
        write_csv(directory / f"{dataset_name}{NAME_INFIX}{hash_json(sorted(tables))[:6]}.csv", pd.DataFrame(columns))


def read_paired_predictions(file: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the `IMAGE_COLUMNS` of `file`, and its columns of predictions.

    Raises:
        InputError: If `file` is damaged.
    """
    with report_damage(file):
        table = read_csv(file).astype(int)
        return table[IMAGE_COLUMNS], table.drop(columns=IMAGE_COLUMNS)

"""A run's split: drawn once, then read from `split.csv`, whatever another machine's libraries would draw."""

from pathlib import Path

import numpy as np
import pandas as pd

from clogcd.config.schema import SplitConfig
from clogcd.data.dataset import Dataset
from clogcd.data.index.dataset_index import SPLIT_NAMES
from clogcd.data.leakage import check_grouping
from clogcd.data.splits import EXCLUDED, EXCLUSION_REASONS, UNSAMPLED, make_splits
from clogcd.utils.errors import format_names
from clogcd.utils.io import DamagedFileError, escape_surrogates, write_csv
from clogcd.workflows.run_files import SPLIT_COLUMNS, read_table, read_unchanged_table


def draw_splits(dataset: Dataset, config: SplitConfig) -> list[np.ndarray]:
    """Checks the grouping of `dataset`, and returns the split assignments of each fold that `config` asks for."""
    check_grouping(dataset, config)
    return make_splits(dataset.rows, config)


def write_split(directory: Path, dataset: Dataset, assignments: np.ndarray) -> None:
    """Writes `split.csv` for the `assignments` of `dataset`, and `left_out.csv` if images are left out."""
    rows = dataset.rows
    numbers = pd.Series(pd.factorize(rows.group)[0] + 1).map("group-{}".format)
    patients = rows.patient.where(rows.patient != "").groupby(rows.group).transform("first")
    table = rows[["path", "label"]].assign(group=patients.fillna(numbers), split=assignments)
    write_csv(directory / "split.csv", table[np.isin(assignments, SPLIT_NAMES)])
    exclusions = {path: reason for name, reason in EXCLUSION_REASONS.items() for path in rows.path[assignments == name]}
    if reasons := dataset.unreadable | exclusions:
        write_csv(directory / "left_out.csv", pd.DataFrame(reasons.items(), columns=["path", "reason"]))


def read_split(directory: Path, dataset: Dataset) -> np.ndarray:
    """Returns the assignment that `directory` stores for each image of `dataset`.

    Raises:
        InputError: If `split.csv` is damaged, or with `left_out.csv` does not list exactly the images of `dataset`.
    """
    file, left_out_file = directory / "split.csv", directory / "left_out.csv"
    stored = read_unchanged_table(file, SPLIT_COLUMNS).set_index("path")
    paths = dataset.rows.path.map(escape_surrogates)
    if unknown := set(stored.index) - set(paths):
        raise DamagedFileError(file, f"it lists {min(unknown)!r}, which is not in the data set")
    if invalid := set(stored.split) - set(SPLIT_NAMES):
        raise DamagedFileError(file, f"it has the unknown split {format_names(sorted(invalid))}")
    assignments = paths.map(stored.split).astype(object)
    if assignments.isna().any() and left_out_file.exists():
        left_out = read_table(left_out_file, ["path", "reason"])
        names = np.where(left_out.reason == EXCLUSION_REASONS[UNSAMPLED], UNSAMPLED, EXCLUDED).tolist()
        assignments = assignments.fillna(paths.map(dict(zip(left_out.path, names, strict=True))))
    if missing := set(paths[assignments.isna()]):
        raise DamagedFileError(file, f"it lacks {len(missing)} images of the data set, such as {min(missing)!r}")
    return assignments.to_numpy()

"""A run's hard sub-classes, for `--balance subclasses`: found before training, and stored in hard_subclasses.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

from clogcd.config.schema import Config
from clogcd.decomposition.hard_subclasses import find_hard_images
from clogcd.models.feature_extractor import FeatureExtractor
from clogcd.training.data import TrainingData
from clogcd.utils.io import DamagedFileError, escape_surrogates, write_csv
from clogcd.utils.progress import logger
from clogcd.workflows.run_files import read_unchanged_table

HARD_SUBCLASSES_FILE = "hard_subclasses.csv"


def needs_hard_subclasses(config: Config) -> bool:
    """Whether `config` samples or selects by the hard sub-classes."""
    return config.curriculum.balance == "subclasses" or config.run.select_by == "worst_subclass"


def compute_hard_mask(data: TrainingData, backbone: FeatureExtractor, groups: np.ndarray | None = None) -> np.ndarray:
    """Returns `TrainingData.is_hard` for `data`, through the untrained `backbone`.

    `groups` has the split group of each training and then each validation image; by default all are independent.
    """
    logger.info("Finding the hard sub-class of each class.")
    features = [backbone.extract_outputs(images, ["pooled"])[0] for images in (data.images, data.val_images)]
    targets = np.concatenate([data.targets, data.val_targets])
    indices = np.arange(len(targets))
    is_training = indices < len(data.targets)
    return find_hard_images(np.concatenate(features), targets, indices if groups is None else groups, is_training)


def load_hard_mask(data: TrainingData, backbone: FeatureExtractor, rows: pd.DataFrame, directory: Path) -> np.ndarray:
    """As `compute_hard_mask`, for the data set's `rows` in that order. It is stored in `directory` for a resumed run.

    Raises:
        InputError: If the stored table is damaged.
    """
    file = directory / HARD_SUBCLASSES_FILE
    if not file.exists():
        is_hard = compute_hard_mask(data, backbone, rows.group.to_numpy())
        write_csv(file, rows[["path", "label"]].assign(hard=is_hard.astype(int)))
    table = read_unchanged_table(file, ["path", "label", "hard"])
    if list(table.path) != list(rows.path.map(escape_surrogates)):
        raise DamagedFileError(file, "its rows are not the training and validation images of split.csv")
    return (table.hard == "1").to_numpy()

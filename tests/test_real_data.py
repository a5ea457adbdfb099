"""On the real data sets, if a directory of them is at CLOGCD_TEST_DATA."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clogcd.data.audit import audit_dataset
from clogcd.data.components import label_components
from clogcd.data.dataset import load_dataset
from clogcd.data.splits import make_splits
from clogcd.presets import resolve_config

DATA = os.environ.get("CLOGCD_TEST_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="CLOGCD_TEST_DATA is not set")


def load_named_set(name):
    return load_dataset(resolve_config(dataset=name, data_dir=Path(DATA, name), image_size=32).data)


@pytest.mark.parametrize(("name", "groups"), [("brain", 209), ("mias", 161)])
def test_load_dataset_joins_no_two_patients(name, groups):
    dataset = load_named_set(name)
    assert dataset.rows.group.nunique() == groups and not dataset.is_partial


def test_audit_finds_the_knee_duplicates_and_16_bit_files():
    dataset = load_named_set("knee")
    findings = audit_dataset(dataset)
    assert (len(findings["duplicates"]["exact"]), len(findings["conflicting_labels"]["exact"])) == (63, 3)
    dataset = dataset.apply_preprocessing(dataset.fit_preprocessing(dataset.targets >= 0))
    deep = dataset.pixels[np.flatnonzero(dataset.rows.bits == 16)]
    assert len(deep) == 81 and 60 < deep.mean() < 190 and deep.max() < 255


def test_knee_splits_keep_the_listed_copies_out_of_training():
    if not (file := Path(DATA, "knee-copies.csv")).exists():
        pytest.skip("there is no list of the knee copies")
    rows, pairs = load_named_set("knee").rows, pd.read_csv(file)
    ends = np.column_stack([pd.Index(rows.path).get_indexer(pairs[column]) for column in ("first", "second")])
    listed_groups = label_components(len(rows), ends)
    for seed in range(5):
        (assignments,) = make_splits(rows, resolve_config(split_seed=seed).split)
        assert np.isin(listed_groups[assignments == "test"], listed_groups[assignments == "train"]).mean() <= 0.01
    assert np.equal(*rows.group.to_numpy()[ends].T).mean() > 0.995
    assert rows.group.nunique() > 700


def test_histology_file_names_alone_give_the_slides(tmp_path):
    if not (source := Path(DATA, "histology")).exists():
        pytest.skip("there is no histology data")
    for directory in filter(Path.is_dir, source.iterdir()):
        (tmp_path / directory.name).symlink_to(directory.resolve())
    rows = load_dataset(resolve_config(dataset=tmp_path).data).rows
    slides = pd.read_csv(source / "labels.csv").set_index("path").patient[rows.path]
    assert list(pd.factorize(rows.group)[0]) == list(pd.factorize(slides)[0])

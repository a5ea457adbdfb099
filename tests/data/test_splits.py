import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clogcd import InputError
from clogcd.data.splits import EXCLUDED, UNSAMPLED, make_splits
from clogcd.presets import resolve_config


def make_rows(labels, groups, split="", fold=""):
    return pd.DataFrame({"label": list(labels), "group": groups, "split": split, "fold": fold})


def resolve_split_config(**settings):
    return resolve_config(**settings).split


def make_cohort(seed, patient_count=60):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patient_count), rng.integers(1, 9, patient_count))
    labels = np.array(list("aaabbc"))[
        np.where(rng.random(len(groups)) < 0.1, rng.integers(0, 6, len(groups)), groups % 6)
    ]
    return make_rows(labels, groups)


@given(st.integers(0, 10**6))
def test_make_splits_keeps_groups_together_and_every_class_in_every_split(seed):
    rows = make_cohort(seed)
    (assignments,) = make_splits(rows, resolve_split_config(split_seed=seed))
    assert rows.assign(assignment=assignments).groupby("group").assignment.nunique().max() == 1
    assert pd.crosstab(rows.label, assignments).to_numpy().min() > 0
    assert np.mean(assignments == "test") == pytest.approx(0.2, abs=0.06)


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_make_splits_tests_every_image_in_one_fold(seed, folds):
    rows = make_cohort(seed)
    splits = make_splits(rows, resolve_split_config(split_seed=seed, folds=folds))
    assert len(splits) == folds and (sum(assignments == "test" for assignments in splits) == 1).all()
    for assignments in splits:
        assert rows.assign(assignment=assignments).groupby("group").assignment.nunique().max() == 1
        assert np.mean(assignments[assignments != "test"] == "val") == pytest.approx(0.2, abs=0.1)


def test_make_splits_applies_val_fraction_to_folds():
    assignments = make_splits(make_rows("ab" * 100, range(200)), resolve_split_config(folds=2, val_fraction=0.4))[0]
    assert (assignments == "val").sum() == 40


def test_make_splits_depends_on_split_seed_and_not_on_seed():
    first, same, different = (
        make_splits(make_cohort(0), resolve_split_config(**settings))[0]
        for settings in ({}, {"seed": 5}, {"split_seed": 5})
    )
    assert (first == same).all() and (first != different).mean() > 0.2


def test_make_splits_splits_by_image_under_the_paper_preset():
    rows = make_rows("a" * 700 + "b" * 300, np.arange(1000) // 100)
    (assignments,) = make_splits(rows, resolve_split_config(preset="paper"))
    assert pd.crosstab(rows.label, assignments).loc["b"].to_dict() == {"train": 210, "val": 60, "test": 30}


def test_make_splits_completes_a_predefined_split_and_excludes_leaks():
    rows = make_rows("ab" * 20, [*range(39), 0], ["train"] * 30 + ["test"] * 10)
    (assignments,) = make_splits(rows, resolve_split_config())
    assert (
        assignments[0] == EXCLUDED and set(assignments[30:]) == {"test"} and set(assignments[1:30]) == {"train", "val"}
    )
    assert EXCLUDED not in make_splits(rows, resolve_split_config(split="image"))[0]
    with pytest.raises(InputError, match="split of its own"):
        make_splits(rows, resolve_split_config(folds=2))


def test_make_splits_uses_the_fold_column():
    rows = make_rows("ab" * 15, [*range(29), 0], fold=[str(number // 10 + 9) for number in range(30)])
    first, _, last = make_splits(rows, resolve_split_config(folds="table"))
    assert list(np.flatnonzero(first == "test")) == list(range(10)) and first[29] == last[0] == EXCLUDED


def test_make_splits_trains_on_a_class_with_two_groups():
    rows = make_rows("a" * 40 + "b" * 10, [*range(40), *[40] * 5, *[41] * 5])
    assert set(make_splits(rows, resolve_split_config())[0][40:]) == {"train", "test"}


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (make_rows("aaaa", range(4)), {}, "only one class, 'a'"),
        (make_rows("aaaabb", range(6)), {}, "'b' has only 2"),
        (make_rows("aaabbb", [0, 0, 0, 1, 1, 1]), {}, "too few patients.*1 in 'a'"),
        (make_rows("aaabbb", range(6)), {"folds": 5}, "folds=5 needs"),
        (make_rows("aaabbb", range(6), ["train"] * 3 + ["test"] * 3), {}, "'b' has no image left for training"),
    ],
)
def test_make_splits_rejects_insufficient_data(rows, settings, message):
    with pytest.raises(InputError, match=message):
        make_splits(rows, resolve_split_config(**settings))


def test_make_splits_ignores_test_fraction_with_folds():
    assignments = make_splits(make_rows("ab" * 125, range(250)), resolve_split_config(folds=5, val_fraction=0.8))[0]
    assert pd.Series(assignments).value_counts().to_dict() == {"val": 160, "test": 50, "train": 40}


@given(st.integers(0, 10**6))
def test_training_subset_keeps_whole_groups_of_every_class_and_the_held_out_images(seed):
    rows = make_cohort(seed, patient_count=200)
    (full,), (subset,) = (
        make_splits(rows, resolve_split_config(split_seed=seed, training_subset=fraction)) for fraction in (1, 0.1)
    )
    assert list(np.where(subset == UNSAMPLED, "train", subset)) == list(full)
    assert rows.assign(assignment=subset).groupby("group").assignment.nunique().max() == 1
    assert set(rows.label[subset == "train"]) == set("abc")
    assert (subset == "train").sum() / (full == "train").sum() == pytest.approx(0.1, abs=0.02)

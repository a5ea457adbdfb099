import numpy as np
import pandas as pd
import pytest
from helpers import FIT_SETTINGS, build_tiny_backbone, make_arrays, make_interrupting_callback
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import clogcd
from clogcd.curriculum.samplers import encode_subclasses, sample_randomly
from clogcd.decomposition.hard_subclasses import find_hard_images
from clogcd.training.callbacks.validation import Validator


def make_hidden_subgroup():
    """Two images to a group. A fifth of class 0 has an appearance of its own, and shares it with all of class 1."""
    rng, indices = np.random.default_rng(0), np.arange(600)
    targets, is_hidden = (indices >= 400).astype(int), indices < 80
    features = rng.normal(size=(600, 16))
    features[is_hidden | (targets == 1), :4] += 3
    return features, targets, indices // 2, indices // 2 % 4 > 0, is_hidden


def test_find_hard_images_recovers_a_hidden_subgroup_in_training_and_validation():
    features, targets, groups, is_training, is_hidden = make_hidden_subgroup()
    is_hard = find_hard_images(features, targets, groups, is_training)
    for mask in (is_training & (targets == 0), ~is_training & (targets == 0)):
        assert f1_score(is_hidden[mask], is_hard[mask]) > 0.9


def test_find_hard_images_fits_nothing_to_validation_images():
    features, targets, groups, is_training, _ = make_hidden_subgroup()
    expected = find_hard_images(features, targets, groups, is_training)[is_training]
    features[~is_training], targets[~is_training] = 50, 1 - targets[~is_training]
    np.testing.assert_array_equal(find_hard_images(features, targets, groups, is_training)[is_training], expected)


@pytest.mark.parametrize("groups", [np.arange(600) >= 400, np.arange(600) // 100, np.zeros(600, int)])
def test_find_hard_images_leaves_classes_with_few_groups_undivided(groups):
    features, targets, _, is_training, _ = make_hidden_subgroup()
    assert not find_hard_images(features, targets, groups, is_training).any()


@given(st.integers(0, 10**6))
def test_sample_randomly_balances_classes_and_subclasses_within_a_limit(seed):
    subclasses = encode_subclasses(
        np.repeat([0, 0, 1, 1, 2], sizes := [480, 120, 198, 2, 100]), np.repeat([0, 1, 0, 1, 0], sizes)
    )
    indices, weights = sample_randomly(subclasses, "subclasses", np.random.default_rng(seed))
    expected = [150, 150, 300 / 1.1, 30 / 1.1, 300]  # the two images count as 20
    assert np.bincount(subclasses[indices]) == pytest.approx(expected, abs=30) and set(weights) == {1}
    assert len(indices) == 900 and set(indices) >= set(range(480, 900))


def test_validator_shrinks_the_worst_subclass_toward_the_balanced_accuracy():
    targets, subclasses = np.repeat([0, 0, 1], [30, 10, 40]), np.repeat([0, 1, 2], [30, 10, 40])
    probabilities = np.eye(2)[np.repeat([0, 1], [32, 48])]
    metrics = Validator(lambda _: probabilities, None, targets, None, subclasses).compute_metrics()
    assert metrics["val_worst_subclass"] == pytest.approx((2 + 20 * 0.9) / 30)


def test_train_balances_stored_subclasses_selects_by_them_and_resumes(scans, quick_settings, tmp_path):
    settings = quick_settings | {"balance": "subclasses", "method": "baseline", "epochs": 4, "learning_rate": 0.005}
    run = clogcd.train(scans, out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        clogcd.train(scans, out=tmp_path / "resumed", callbacks=[make_interrupting_callback(1)], **settings)
    file = tmp_path / "resumed" / "hard_subclasses.csv"
    text = file.read_text()
    file.write_text(text.replace(",0\n", ",1\n"))
    with pytest.raises(clogcd.InputError, match=r"hard_subclasses\.csv is damaged"):
        clogcd.train(scans, out=tmp_path / "resumed", **settings)
    file.write_text(text)
    resumed = clogcd.train(scans, out=tmp_path / "resumed", **settings)
    assert (resumed.path / "predictions.csv").read_text() == (run.path / "predictions.csv").read_text()
    assert set(pd.read_csv(file).path) == set(pd.read_csv(run.path / "split.csv").query("split != 'test'").path)
    history = pd.read_csv(run.path / "history.csv").sort_values(["val_worst_subclass", "val_loss"], ascending=[0, 1])
    assert run.metrics["selected"]["epoch"] == history.epoch.iloc[0] and "select_by" not in run.config["overrides"]
    assert "worst sub-class accuracy" in (run.path / "report.html").read_text()


def test_fit_balances_subclasses_of_arrays_only():
    options = FIT_SETTINGS | {"validation_data": make_arrays(30, seed=1), "balance": "subclasses", "total_epochs": 8}
    assert (
        clogcd.fit(
            build_tiny_backbone(), *make_arrays(90), method="baseline", **options
        ).history.val_worst_subclass.max()
        > 0.9
    )
    with pytest.raises(clogcd.InputError, match="needs arrays"):
        clogcd.fit(build_tiny_backbone(), iter([]), **options)

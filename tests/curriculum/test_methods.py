"""The contract that every registered method meets, and what is particular to each."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import build_trainer, make_arrays, make_interrupting_callback
from sklearn.metrics import adjusted_rand_score

from clogcd.config.schema import get_options
from clogcd.curriculum.method import METHODS, create_method
from clogcd.curriculum.methods.dclu import compute_evidential_uncertainty
from clogcd.curriculum.methods.prior_uncertainty import order_in_proportion
from clogcd.curriculum.samplers import sample_randomly
from clogcd.presets import resolve_config
from clogcd.workflows.levels import fit_decomposer

CLASSES = ["a", "b", "c"]
GROUPS = "a;b,c"
VAL_IMAGES, VAL_LABELS = make_arrays(30, seed=1)
each_method = pytest.mark.parametrize("name", METHODS)


def make_method(name, **settings):
    return create_method(resolve_config(method=name, **settings).curriculum)


def make_probe(logits):
    """A model whose features are `logits`."""
    weights = [np.eye(logits.shape[1]), np.zeros(logits.shape[1])]
    return SimpleNamespace(compute_features=lambda: logits, get_head_weights=lambda: weights)


@each_method
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_method_plans_exactly_the_given_epochs(name, preset):
    method = make_method(name, preset=preset, groups=GROUPS, total_epochs=90)
    plan = method.build_plan(CLASSES, 100)
    assert method.name == name and method.defaults.keys() <= get_options().keys()
    assert plan.epoch_count == 90 and len(plan.stages) == method.stage_count and plan.is_selectable(89)
    assert all(1 <= stage.level <= method.config.k and stage.epoch_count for stage in plan.stages)
    assert method.describe_method(plan).endswith(".")


@each_method
@pytest.mark.parametrize("epoch", [0, 1, 20])
def test_method_samples_a_full_reproducible_epoch_without_zero_weights(name, epoch):
    method, targets = make_method(name, groups=GROUPS), np.arange(50) % 3
    probe = make_probe(np.random.default_rng(0).normal(size=(50, 3)))
    first, second = (method.sample_epoch(epoch, targets, probe, np.random.default_rng(1)) for _ in range(2))
    assert len(first.indices) == len(first.weights) == 50 and first.weights.min() > 0
    np.testing.assert_array_equal(first, second)


@each_method
def test_method_learns_every_class_and_exports_the_trained_model(name, tmp_path):
    settings = {"total_epochs": 16, "flip_average": False, "centre_features": True, "learning_rate": 0.02}
    trainer = build_trainer(tmp_path, method=name, groups=GROUPS, **settings)
    result = trainer.train()
    probabilities = result.model.predict_on_batch(VAL_IMAGES)
    assert all((probabilities[label == VAL_LABELS].argmax(axis=1) == label).mean() >= 0.9 for label in range(3))
    np.testing.assert_allclose(result.val_probabilities, probabilities, atol=1e-4)
    np.testing.assert_allclose(result.predictor.predict_probabilities(VAL_IMAGES), probabilities, atol=1e-4)
    scores = (trainer.predict_probabilities(VAL_IMAGES) + 1e-12) ** (1 / result.calibration.temperature)
    np.testing.assert_allclose(probabilities, scores / scores.sum(axis=1, keepdims=True), atol=0.01)


@each_method
def test_method_resumes_exactly(name, tmp_path):
    settings = {"method": name, "groups": GROUPS, "total_epochs": 4}
    expected = build_trainer(tmp_path / "uninterrupted", **settings).train().val_probabilities
    with pytest.raises(KeyboardInterrupt):
        build_trainer(tmp_path / "resumed", **settings).train([make_interrupting_callback(1)])
    np.testing.assert_array_equal(build_trainer(tmp_path / "resumed", **settings).train().val_probabilities, expected)


def test_blend_exchanges_the_loss_weights_and_groups_by_class():
    method = make_method("blend", k=2, schedule="linear", length=4)
    plan = method.build_plan(CLASSES, 9)
    assert method.get_output_groups(plan) == [0, 0, 1, 1, 2, 2]
    assert (plan.curriculum(1), method.build_loss_schedule(plan)(1)) == (0.75, 0.25)


def test_sample_randomly_balances_the_classes():
    targets = np.array([0] * 900 + [1] * 100)
    indices, weights = sample_randomly(targets, "weights", np.random.default_rng(0))
    assert sorted(indices) == list(range(1000)) and np.bincount(targets[indices], weights) == pytest.approx([500, 500])
    indices, weights = sample_randomly(targets, "sampling", np.random.default_rng(0))
    assert targets[indices].mean() == pytest.approx(0.5, abs=0.05) and set(weights) == {1}


def test_dclu_fills_an_epoch_with_the_least_uncertain_fraction():
    probe = make_probe(np.arange(100.0)[:, None])  # the uncertainty falls as the index rises
    indices, _ = make_method("dclu").sample_epoch(2, np.zeros(100, int), probe, np.random.default_rng(0))
    assert list(indices) == (list(range(99, 63, -1)) * 3)[:100]
    assert compute_evidential_uncertainty(np.zeros((1, 3))) == pytest.approx(1 / (1 + np.log(2)))


def test_order_in_proportion_draws_the_first_sample_by_its_scaled_score():
    rng, scores = np.random.default_rng(0), np.array([2.0, 3, 5])
    samples = sample_randomly(np.zeros(3, int), "none", rng)
    first_indices = [order_in_proportion(samples, scores, rng).indices[0] for _ in range(2000)]
    assert np.bincount(first_indices) / 2000 == pytest.approx([0, 0.25, 0.75], abs=0.03)


def test_head_reset_has_the_stages_of_the_oscillation_on_the_classes():
    control, oscillation = (make_method(name).build_plan(CLASSES, 1000) for name in ("head-reset", "oscillate"))
    assert [stage.epoch_count for stage in control.stages] == [stage.epoch_count for stage in oscillation.stages]
    assert control.max_level == 1 and make_method("head-reset").config.head_start == "fresh"


def test_random_subclasses_ignore_the_content_and_repeat_for_an_image():
    images, contents = make_arrays(240)
    config = resolve_config(method="oscillate-random", k=3)
    first, second = (fit_decomposer(config, images, np.zeros(240, int), None) for _ in range(2))
    assert abs(adjusted_rand_score(contents, first.levels_[:, 2])) < 0.03
    assert np.bincount(first.levels_[:, 2]).min() > 50 and (first.levels_ == second.levels_).all()
    assert (first.predict(images[::-1], np.zeros(240, int)) == first.labels_[3][::-1]).all()

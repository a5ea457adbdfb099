"""What the fast preset adds to plain SGD: preconditioning and label smoothing."""

import keras
import numpy as np
import pytest
from helpers import build_classifier, build_tiny_backbone, build_trainer, make_arrays
from scipy.special import log_softmax

import clogcd
from clogcd.data.arrays import ResizedImages
from clogcd.training.preconditioning import compute_preconditioners, fit_preconditioner


def test_fit_preconditioner_inverts_the_second_moment_up_to_its_rank():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    inputs = np.diag([10, 4, 2, 1, 0.5, 0.1]) @ basis.T
    gradient = rng.normal(size=(3, 3, 6, 2)).astype(np.float32)
    expected = basis @ np.diag([4 / 100, 4 / 16, 1, 1, 1, 1]) @ basis.T @ gradient
    np.testing.assert_allclose(fit_preconditioner(inputs.astype(np.float32), 3)(gradient), expected, atol=1e-5)


@pytest.mark.parametrize("inputs", [np.zeros((9, 4)), np.ones((1, 4)), np.ones((9, 1))], ids=["zeros", "row", "column"])
def test_fit_preconditioner_is_the_identity_for_degenerate_inputs(inputs):
    gradient = np.ones((inputs.shape[1], 2), np.float32)
    np.testing.assert_array_equal(fit_preconditioner(inputs.astype(np.float32), 64)(gradient), gradient)


def test_compute_preconditioners_uses_each_kernel_inputs_and_centers_the_head():
    backbone = keras.Sequential([keras.Input((1, 1, 4)), keras.layers.Conv2D(6, 1)])
    classifier = build_classifier((1, 1, 4), net=backbone, centre_features=True)
    images = np.diag([2, 8, 1, 0.5]).reshape(4, 1, 1, 4).astype(np.float32)
    precondition, convolution = compute_preconditioners(classifier, images, (1, 1), 2), classifier.backbone.layers[-1]
    np.testing.assert_allclose(
        np.ravel(precondition(np.ones((1, 1, 4, 1), "f"), convolution.kernel)), [1, 1 / 16, 1, 1], 1e-4
    )
    assert precondition(gradient := np.ones(6), convolution.bias) is gradient
    np.testing.assert_allclose(classifier.head.center.numpy(), np.mean(backbone(images), axis=(0, 1, 2)), atol=1e-5)


def test_compute_preconditioners_batches_large_images(monkeypatch):
    sizes, read = [], ResizedImages.__getitem__
    monkeypatch.setattr(
        ResizedImages, "__getitem__", lambda images, indices: sizes.append(len(indices)) or read(images, indices)
    )
    classifier = build_classifier((512, 512, 3), net=build_tiny_backbone(), batch_size=2)
    compute_preconditioners(classifier, np.zeros((5, 512, 512, 3), np.uint8), (512, 512), 2)
    assert sizes == [2, 2, 1]


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_preconditioners_reach_the_optimizer(precision):
    backbone = build_tiny_backbone()
    settings = {"method": "baseline", "epochs": 2, "learning_rate": 0.01, "precision": precision}
    losses = [
        clogcd.fit(
            backbone,
            *make_arrays(),
            validation_data=make_arrays(6),
            damped_directions=count,
            head_learning_rate=0.02,
            **settings,
        ).history.loss.iloc[-1]
        for count in (0, 4)
    ]
    assert losses[0] != losses[1] and np.isfinite(losses).all()


def test_label_smoothing_covers_only_the_active_outputs(tmp_path):
    trainer = build_trainer(tmp_path, label_smoothing=0.3)
    trainer.classifier.head.initialize_randomly(np.array([0, 1, 2]), np.random.default_rng(0))
    logits, weights = trainer.model(make_arrays(2)[0].astype(np.float32)), np.array([2, 0.5], np.float32)
    labels = np.array([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]])
    expected = np.mean(-weights * (labels * log_softmax(np.asarray(logits)[:, :3], axis=1)).sum(axis=1))
    actual = trainer.model.compute_loss(y=np.array([0, 2]), y_pred=logits, sample_weight=weights)
    assert float(actual) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("statistics", "trained"), [("frozen", set()), ("batch", {"gamma", "beta"})])
def test_normalization_is_frozen_only_with_its_statistics(statistics, trained):
    nested = keras.Sequential([keras.Input((16, 16, 3)), build_tiny_backbone()])
    classifier = build_classifier((16, 16, 3), net=nested, freeze_norms=True, statistics=statistics)
    assert {weight.name for weight in classifier.backbone.trainable_weights} == {"kernel", "bias"} | trained

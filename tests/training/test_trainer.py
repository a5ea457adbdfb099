from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    FIT_SETTINGS,
    build_tiny_backbone,
    build_trainer,
    make_arrays,
    make_interrupting_callback,
    run_python,
)

import clogcd
from clogcd.training.callbacks.validation import Validator

X, Y = make_arrays()
VALIDATION = make_arrays(30, seed=1)


def script_validation(monkeypatch, scores, on_validation=lambda: None):
    """Makes `scores` the balanced validation accuracies of successive epochs."""
    remaining = iter(scores)

    def compute_metrics(validator):
        on_validation()
        return {"val_accuracy": 0, "val_balanced_accuracy": next(remaining), "val_loss": 1}

    monkeypatch.setattr(Validator, "compute_metrics", compute_metrics)


def get_first_kernel(trainer):
    return trainer.classifier.backbone.get_weights()[0]


def test_carry_best_starts_each_stage_from_the_best_epoch_without_retracing(tmp_path, monkeypatch):
    trainer = build_trainer(tmp_path, iterations=2, epochs=2, head_start="fresh", carry="best")
    script_validation(monkeypatch, [0.9, 0.1, 0.2, 0.3, 0.5, 0.4])
    start_kernels, end_kernels, traces, file_counts, momenta = [], [], [], [], []

    def record_start(epoch, logs):
        start_kernels.append(get_first_kernel(trainer))
        momenta.append(
            max(np.abs(m.numpy()).max() for part in trainer.model.optimizer.optimizers for m in part.momentums)
        )

    def record_end(epoch, logs):
        end_kernels.append(get_first_kernel(trainer))
        file_counts.append(len(list(tmp_path.iterdir())))
        traces.append(len(calls))

    calls, call = [], type(trainer.classifier.head).call
    monkeypatch.setattr(
        type(trainer.classifier.head), "call", lambda head, features: calls.append(1) or call(head, features)
    )
    model = trainer.train([keras.callbacks.LambdaCallback(on_epoch_begin=record_start, on_epoch_end=record_end)]).model
    assert (
        (start_kernels[2] == end_kernels[0]).all()
        and (start_kernels[2] != end_kernels[1]).any()
        and (start_kernels[4] == end_kernels[3]).all()
    )
    assert [momentum == 0 for momentum in momenta] == [True, False] * 3
    assert len(set(traces)) == 1 and max(file_counts) <= 5
    assert (model.get_weights()[0] == end_kernels[0]).all()


def test_carry_last_keeps_the_weights_and_the_backbone_momentum(tmp_path, monkeypatch):
    trainer, start_kernels, end_kernels, has_momentum = build_trainer(tmp_path, iterations=1, epochs=2), [], [], []
    script_validation(monkeypatch, [0.9, 0.1, 0.2, 0.3])

    def record_start(epoch, logs):
        start_kernels.append(get_first_kernel(trainer))
        has_momentum.append([bool(part.momentums[0].numpy().any()) for part in trainer.model.optimizer.optimizers])

    def record_end(epoch, logs):
        end_kernels.append(get_first_kernel(trainer))

    trainer.train([keras.callbacks.LambdaCallback(on_epoch_begin=record_start, on_epoch_end=record_end)])
    assert (start_kernels[2] == end_kernels[1]).all() and has_momentum[1:3] == [[True, True], [True, False]]


@pytest.mark.parametrize(
    ("settings", "selected_epoch"),
    [
        ({"method": "task-space", "schedule": "step", "length": 2}, 2),
        ({"method": "task-space", "schedule": "cosine", "length": 2}, 1),
        ({"method": "task-space", "schedule": lambda epoch: 1}, 0),  # no epoch trains the hard task
        ({"method": "blend", "schedule": "step", "length": 2}, 0),  # sub-classes tell the classes apart too
    ],
)
def test_model_selector_skips_epochs_of_the_easy_task_alone(tmp_path, monkeypatch, settings, selected_epoch):
    trainer = build_trainer(tmp_path, epochs=4, groups=[["a"], ["b", "c"]], **settings)
    script_validation(monkeypatch, [0.9, 0.8, 0.3, 0.2])
    trainer.train()
    assert trainer.checkpoints.state.best == selected_epoch


def test_training_step_applies_both_learning_rates_and_the_l2_penalty(tmp_path):
    settings = {"method": "baseline", "epochs": 1, "batch_size": 60, "augment": False, "head_start": "fresh"}
    trainer = build_trainer(tmp_path, l2=0.01, momentum=0, clip_norm=0, rate_schedule="stepwise", **settings)
    expected = {}

    def compute_expected_step(epoch, logs):
        weights = trainer.model.trainable_weights
        with tf.GradientTape() as tape:
            logits = trainer.model(X.astype(np.float32), training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(Y, logits))
            loss += 0.01 * sum(tf.reduce_sum(w.value**2) for w in weights if len(w.shape) > 1)
        gradients = tape.gradient(loss, [w.value for w in weights])
        rates = [0.05] * (len(weights) - 2) + [0.1] * 2
        expected.update(
            loss=float(loss), weights=[w - r * g for w, r, g in zip(weights, rates, gradients, strict=True)]
        )

    trainer.train([keras.callbacks.LambdaCallback(on_epoch_begin=compute_expected_step)])
    assert trainer.checkpoints.state.history[0]["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    for actual, expected_weight in zip(trainer.model.trainable_weights, expected["weights"], strict=True):
        np.testing.assert_allclose(actual.numpy(), expected_weight, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"balance": "weights"}, {"balance": "sampling", "precision": "mixed_float16"}], ids=str
)
def test_trainer_learns_with_class_balancing(tmp_path, settings):
    result = build_trainer(tmp_path, method="blend", total_epochs=16, **settings).train()
    assert (result.model.predict_on_batch(VALIDATION[0]).argmax(axis=1) == VALIDATION[1]).mean() > 0.9


def test_float16_run_resumes_in_float32_on_its_learning_rate_schedule(tmp_path):
    settings = {"method": "deg", "epochs": 2, "optimizer": "adam", "carry": "best"}
    with pytest.raises(KeyboardInterrupt):
        build_trainer(tmp_path, precision="mixed_float16", **settings).train([make_interrupting_callback(0)])
    trainer, seen = build_trainer(tmp_path, **settings), []
    part = trainer.model.optimizer.optimizers[0]
    callback = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: seen.append((int(part.iterations.numpy()), float(part.learning_rate)))
    )
    trainer.train([callback])
    assert seen[1] == pytest.approx((0, 0.05 * (0.85355 + 0.1 * (0.5 - 0.85355))), rel=1e-3) and seen[2][0] == 5


def test_jax_trains_as_tensorflow_does(quick_settings):
    settings = {
        "method": "task-space",
        "groups": "0;1,2",
        "epochs": 3,
        "length": 2,
        "precision": "float32",
    } | FIT_SETTINGS
    code = f"""
import sys; sys.path.append(sys.argv[1])
import clogcd
from helpers import make_arrays
print(*clogcd.fit(sys.argv[2], *make_arrays(), validation_data=make_arrays(30, seed=1), **{settings}).history.val_loss)
"""
    with_jax = run_python(code, Path(__file__).parents[1], quick_settings["net"], KERAS_BACKEND="jax").split()
    expected = clogcd.fit(quick_settings["net"], X, Y, validation_data=VALIDATION, **settings).history.val_loss
    np.testing.assert_allclose(np.array(with_jax, float), expected, rtol=2e-3)


class OneHotDataset(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return VALIDATION[0][index::3], np.eye(3)[VALIDATION[1][index::3]]


def test_fit_accepts_datasets_and_callbacks_without_side_effects(tmp_path):
    backbone = build_tiny_backbone()
    before, policy = backbone.get_weights(), keras.config.dtype_policy().name
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(7)
    stop = keras.callbacks.EarlyStopping("val_accuracy", min_delta=2, patience=2, mode="max")
    callbacks = [stop, keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True)]
    fitted = clogcd.fit(
        backbone, data, validation_data=OneHotDataset(), callbacks=callbacks, method="asg", epochs=5, **FIT_SETTINGS
    )
    assert len(fitted.history) == 3 and fitted.model.predict_on_batch(X).shape == (60, 3)
    assert all((a == b).all() for a, b in zip(before, backbone.get_weights(), strict=True))
    assert keras.config.dtype_policy().name == policy
    assert keras.saving.load_model(tmp_path / "best.keras").output_shape == (None, 3)
    with pytest.raises(clogcd.InputError, match="ReduceLROnPlateau would change"):
        clogcd.fit(backbone, X, Y, validation_data=VALIDATION, callbacks=[keras.callbacks.ReduceLROnPlateau()])
    with pytest.raises(clogcd.InputError, match="is infinite"):
        clogcd.fit(backbone, data.repeat(), validation_data=VALIDATION)


def test_iteration_scorer_restores_the_epoch_weights_for_later_callbacks(tmp_path, monkeypatch):
    trainer = build_trainer(tmp_path, iterations=1, epochs=2, carry="best")
    validated, scored, seen = [], [], []
    script_validation(monkeypatch, [0.1, 0.2, 0.9, 0.3], lambda: validated.append(get_first_kernel(trainer)))
    predict = trainer.predict_probabilities
    trainer.predict_probabilities = lambda images: scored.append(get_first_kernel(trainer)) or predict(images)
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(get_first_kernel(trainer)))
    trainer.train([callback], iteration_data=VALIDATION)
    np.testing.assert_array_equal(seen, validated)
    np.testing.assert_array_equal(scored, validated[2:3])


def test_fit_refuses_uint8_pixels_that_are_too_dark_for_the_input_scale():
    images = np.ones_like(X)
    with pytest.raises(clogcd.InputError, match="pixels from 0 to 255"):
        clogcd.fit("resnet18", images, Y, validation_data=(images, Y))

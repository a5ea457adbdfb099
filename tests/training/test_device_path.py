"""What a GPU runs, on a CPU: resident or streamed images, several steps for each call, and XLA."""

import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    CPU,
    RESIDENT_GPU,
    STREAMING_GPU,
    build_tiny_backbone,
    build_trainer,
    make_interrupting_callback,
    run_python,
)

from clogcd.training import trainer as trainer_module

# Nine uneven batches: a full call and a partial one.
SETTINGS = {"batch_size": 7, "iterations": 1, "epochs": 2, "carry": "best", "strong_augmentation": True}
ADAMW = {"optimizer": "adamw", "learning_rate": 0.003, "head_learning_rate": 0.01}


def train_losses(directory, hardware, **settings):
    history = build_trainer(directory, hardware, **SETTINGS | settings).train().state.history
    return [[row["loss"], row["val_loss"], row["steps"]] for row in history]


@pytest.mark.parametrize("hardware", [RESIDENT_GPU, STREAMING_GPU, replace(RESIDENT_GPU, uses_xla=False)], ids=str)
def test_device_path_trains_as_the_cpu_path_does(tmp_path, hardware):
    expected = train_losses(tmp_path / "cpu", CPU, **ADAMW)
    np.testing.assert_allclose(train_losses(tmp_path / "gpu", hardware, **ADAMW), expected, rtol=2e-3)


@pytest.mark.parametrize(("hardware", "settings"), [("RESIDENT_GPU", ADAMW), ("STREAMING_GPU", {})])
def test_device_path_under_jax_trains_as_the_cpu_path_does(tmp_path, hardware, settings):
    code = f"""
import sys; sys.path[:0] = sys.argv[2:]
from pathlib import Path
import helpers, test_device_path
print(test_device_path.train_losses(Path(sys.argv[1]), helpers.{hardware}, net=sys.argv[1] + ".keras", **{settings}))
"""
    build_tiny_backbone().save(net := tmp_path / "jax.keras")
    actual = json.loads(run_python(code, tmp_path / "jax", *Path(__file__).parents[:2], KERAS_BACKEND="jax"))
    np.testing.assert_allclose(actual, train_losses(tmp_path / "cpu", CPU, net=str(net), **settings), rtol=2e-3)


def test_device_path_reads_nothing_back_within_an_epoch(tmp_path):
    batch_logs = []
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: batch_logs.append(logs))
    history = build_trainer(tmp_path, RESIDENT_GPU, **SETTINGS).train([callback]).state.history
    assert batch_logs == [{}] * 2 * len(history) and all(row["loss"] > 0 for row in history)


def test_device_path_commits_on_a_timer_and_resumes_exactly(tmp_path, monkeypatch):
    expected, writes = train_losses(tmp_path / "unbroken", RESIDENT_GPU), []
    monkeypatch.setattr(trainer_module, "GPU_CHECKPOINT_SECONDS", 1e9)
    trainer = build_trainer(tmp_path / "resumed", RESIDENT_GPU, **SETTINGS)

    def expire_timer(epoch, logs):
        writes.append((tmp_path / "resumed" / "state.json").exists())
        writer.interval_seconds = 0 if epoch == 1 else 1e9

    build_callbacks, writer = trainer._build_callbacks, None

    def capture_writer(checkpoint_writer, *arguments):
        nonlocal writer
        writer = checkpoint_writer
        return build_callbacks(checkpoint_writer, *arguments)

    trainer._build_callbacks = capture_writer
    with pytest.raises(KeyboardInterrupt):
        trainer.train([keras.callbacks.LambdaCallback(on_epoch_begin=expire_timer), make_interrupting_callback(2)])
    assert writes == [False, False, True]
    assert len(json.loads((tmp_path / "resumed" / "state.json").read_text())["history"]) == 2
    assert train_losses(tmp_path / "resumed", RESIDENT_GPU) == expected

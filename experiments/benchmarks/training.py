"""What the curricula cost on top of the steps."""

import gc
import tempfile
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.processes import read_memory_gigabytes, time_call
from benchmarks.steps import build_trainer, make_batch
from clogcd.presets import resolve_config
from clogcd.utils.runtime import disable_heap_trimming, import_keras


def time_head_swaps(net: str) -> None:
    """Runs the paper's 81 stages of `net` on a few small images. Every swap restores the best weights."""
    config = resolve_config(net=net, preset="paper", image_size=32, epochs=2, learning_rate=1e-6)
    swaps, memory, traces = [], [], []
    with tempfile.TemporaryDirectory() as directory:
        trainer = build_trainer(config, *make_batch((32, 32), 15), Path(directory))
        from clogcd.training.callbacks.history import ModelSelector
        from clogcd.training.callbacks.stages import StageScheduler

        start_stage, head_call = StageScheduler.start_stage, trainer.classifier.head.call

        def time_stage_start(*arguments: Any) -> None:
            swaps.append(time_call(start_stage, *arguments))
            memory.append(read_memory_gigabytes("VmRSS"))

        def count_trace(features: Any) -> Any:
            traces.append(len(swaps))
            return head_call(features)

        trainer.classifier.head.call = count_trace
        with (
            mock.patch.object(StageScheduler, "start_stage", time_stage_start),
            mock.patch.object(ModelSelector, "_is_better_epoch", lambda _, epoch, other: other is None),
        ):
            trainer.train()
        disk = sum(file.stat().st_size for file in Path(directory).iterdir()) / 1e6
    print(
        f"  {len(swaps)} stages: a swap takes {median(swaps):.2f} s, at most {max(swaps):.2f} s; "
        f"{sum(stage > 1 for stage in traces)} traces after the first stage; {memory[4]:.2f} GB at stage 5 and "
        f"{memory[-1]:.2f} GB at the last; {disk:.0f} MB of checkpoints"
    )


def time_loss_overhead(net: str, round_count: int = 30) -> None:
    """Times `round_count` fits of `net` with TaskSpaceLoss and LossScheduler, and with cross-entropy alone."""
    disable_heap_trimming()
    import_keras()
    import keras

    from clogcd.callbacks import LossScheduler, TaskSpaceLoss
    from clogcd.models.backbone_loading import load_backbone

    images, labels = make_batch((64, 64), 32)
    inputs = keras.Input(images.shape[1:])
    logits = keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(load_backbone(net, (64, 64))(inputs)))

    def prepare_fit(loss: keras.losses.Loss, callbacks: list) -> Any:
        model = keras.Model(inputs, logits)
        model.compile(keras.optimizers.SGD(1e-6), loss)
        return lambda: model.fit(images / np.float32(255), labels, 16, callbacks=callbacks, verbose=0)

    plain = prepare_fit(keras.losses.SparseCategoricalCrossentropy(from_logits=True), [])
    blended = prepare_fit(TaskSpaceLoss([[0], [1, 2]], from_logits=True), [LossScheduler("cosine", 16)])
    ratios = [time_call(blended) / time_call(plain) - 1 for _ in range(round_count + 2)][2:]
    low, middle, high = np.percentile(ratios, (25, 50, 75))
    print(f"  {net} at 64 px, batch 16: the loss and callback add {middle:+.1%} (quartiles {low:+.1%}, {high:+.1%})")


def measure_memory_growth(net: str, run_count: int = 8) -> None:
    """Prints the resident memory after each of `run_count` fits of `net` in one process."""
    import_keras()
    from clogcd import fit

    data, sizes = make_batch((32, 32), 96), []
    for seed in range(run_count):
        fit(net, *data, validation_data=data, method="baseline", epochs=1, seed=seed)
        gc.collect()
        sizes.append(f"{read_memory_gigabytes('VmRSS'):.2f}")
    print(f"  {net}, GB after each run: {', '.join(sizes)}")

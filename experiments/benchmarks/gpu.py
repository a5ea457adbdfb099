"""Whole epochs on a GPU, with augmentation and validation: all layers of ResNet-50 at 224 px, in batches of 50."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pytorch
from benchmarks.processes import run_in_process, time_call
from benchmarks.steps import make_batch
from clogcd.curriculum.method import create_method
from clogcd.presets import resolve_config
from clogcd.utils.runtime import get_thread_count, import_keras

TRAINING_COUNT, VALIDATION_COUNT = 1960, 490  # those of brain; the pixels and the weights are random
IMAGE_SIZE, BATCH_SIZE, EPOCH_COUNT, WARM_UP_EPOCH_COUNT = (224, 224), 50, 12, 2
PAPER_EPOCH_COUNT = 81 * 50


def compare_epochs(data_directory: Path | None) -> None:
    """Times each implementation in its own process, then the default run on the brain data in `data_directory`."""
    if not (device := run_in_process(_find_gpu)):
        print("  not measured: there is no usable GPU")
        return
    print(f"  {device}")
    trainers: dict[str, Callable[[], list[float]]] = {
        "clogcd": partial(_train_with_clogcd, is_streamed=False),
        "clogcd, streaming": partial(_train_with_clogcd, is_streamed=True),
        "stock Keras with mixed precision": _train_with_keras,
        **({"tuned PyTorch": _train_with_pytorch} if pytorch.is_installed() else {}),
    }
    seconds: dict[str, float] = {}
    for name, train in trainers.items():
        durations = np.diff(run_in_process(train))
        seconds[name] = float(durations[WARM_UP_EPOCH_COUNT:].mean())
        print(
            f"  {name}: {TRAINING_COUNT / seconds[name]:.0f} images/s; {seconds[name] / seconds['clogcd']:.2f}× "
            f"clogcd's time; the first epoch took {durations[0]:.0f} s; at this speed the paper's 81 stages take "
            f"{PAPER_EPOCH_COUNT * seconds[name] / 60:.0f} min",
            flush=True,
        )
    if data_directory:
        with tempfile.TemporaryDirectory() as directory:
            flags = ["--dataset", "brain", "--data-dir", str(data_directory.resolve()), "--device", "gpu"]
            command = [sys.executable, "-m", "clogcd", "train", *flags, "--cache-dir", "cache"]
            elapsed = time_call(partial(subprocess.run, command, cwd=directory, check=True, stdout=subprocess.DEVNULL))
        print(f"  the default brain run, from the files to the report: {elapsed:.0f} s")


def _find_gpu() -> str:
    import_keras()
    import keras

    from clogcd.models.devices import diagnose_gpu
    from clogcd.models.hardware import detect_hardware

    hardware = detect_hardware()
    is_usable = hardware.is_gpu and not diagnose_gpu()
    return f"{hardware.device}, {keras.backend.backend()}, {hardware.precision}" if is_usable else ""


def _create_timer() -> tuple[list[float], Any]:
    """The start time and each epoch's end, and the callback that appends those."""
    import keras

    times = [time.perf_counter()]
    return times, keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: times.append(time.perf_counter()))


def _train_with_clogcd(is_streamed: bool) -> list[float]:
    import_keras()
    from clogcd.models.hardware import detect_hardware
    from clogcd.training.data import TrainingData
    from clogcd.training.trainer import Trainer

    config = resolve_config(preset="paper", method="baseline", weights="none", epochs=EPOCH_COUNT)
    levels = np.zeros((TRAINING_COUNT, 1), int)
    data = TrainingData(*make_batch(IMAGE_SIZE, TRAINING_COUNT), levels, *make_batch(IMAGE_SIZE, VALIDATION_COUNT))
    plan, hardware = create_method(config.curriculum).build_plan(list("abc"), TRAINING_COUNT), detect_hardware()
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer(
            config, plan, data, replace(hardware, memory_bytes=0) if is_streamed else hardware, Path(directory)
        )
        times, timer = _create_timer()
        trainer.train([timer])
    return times


def _train_with_keras() -> list[float]:
    import_keras()
    import keras
    from keras import layers

    from clogcd.models.hardware import detect_hardware

    keras.config.set_dtype_policy(detect_hardware().precision)
    model = keras.Sequential(
        [
            keras.Input((*IMAGE_SIZE, 3)),
            layers.RandomFlip("horizontal"),
            layers.RandomRotation(12 / 360),
            layers.RandomTranslation(0.06, 0.06),
            layers.RandomZoom((-0.2, 0.08)),
            layers.Rescaling(1 / 64, -2),
            keras.applications.ResNet50(include_top=False, weights=None, pooling="avg"),
            layers.Dense(3, dtype="float32"),
        ]
    )
    model.compile(keras.optimizers.SGD(1e-4), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    training, validation = make_batch(IMAGE_SIZE, TRAINING_COUNT), make_batch(IMAGE_SIZE, VALIDATION_COUNT)
    times, timer = _create_timer()
    model.fit(*training, BATCH_SIZE, EPOCH_COUNT, validation_data=validation, callbacks=[timer], verbose=0)
    return times


def _train_with_pytorch() -> list[float]:
    """A `DataLoader` of cached images with persistent workers, pinned memory, channels last, autocast and fused SGD."""
    import timm
    import torch

    augment = pytorch.build_augmentation()

    def build_loader(count: int, is_training: bool) -> Any:
        images, labels = map(torch.from_numpy, make_batch(IMAGE_SIZE, count))
        return torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(images.permute(0, 3, 1, 2), labels),
            BATCH_SIZE,
            shuffle=is_training,
            num_workers=get_thread_count(),
            collate_fn=lambda items: torch.utils.data.default_collate(
                [(augment(x) if is_training else x, y) for x, y in items]
            ),
            pin_memory=True,
            persistent_workers=True,
            multiprocessing_context="fork",
        )

    def compute_loss(images: Any, labels: Any) -> Any:
        inputs = images.cuda(non_blocking=True).to(memory_format=torch.channels_last) / 64 - 2
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.cross_entropy(model(inputs), labels.cuda(non_blocking=True))

    torch.backends.cudnn.benchmark = True
    model: Any = timm.create_model("resnet50", num_classes=3).cuda()
    optimizer = torch.optim.SGD(model.to(memory_format=torch.channels_last).parameters(), 1e-4, fused=True)
    training, validation = build_loader(TRAINING_COUNT, True), build_loader(VALIDATION_COUNT, False)
    times = [time.perf_counter()]
    for _ in range(EPOCH_COUNT):
        model.train()
        for batch in training:
            compute_loss(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
        with torch.inference_mode():
            float(sum(compute_loss(*batch) for batch in validation))
        times.append(time.perf_counter())
    return times

"""The time of one training step. The implementations take turns, since a shared machine's speed drifts."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import pytorch
from benchmarks.processes import read_memory_gigabytes, start_process, time_call
from clogcd.config.schema import Config
from clogcd.curriculum.method import create_method
from clogcd.presets import resolve_config
from clogcd.utils.runtime import disable_heap_trimming, has_bfloat16, import_keras, read_cpu_info

type Step = Callable[[], Any]
_process_steps: list[Step] = []


def compare_frameworks(net: str, preset: str, round_count: int) -> None:
    """Times `net` at 224 px and batch 50. Each framework trains the layers that `preset` trains."""
    config = resolve_config(net=net, preset=preset, method="baseline", image_size=224, batch_size=50)
    builders = {"clogcd": build_clogcd_step, "stock Keras with oneDNN on": _build_keras_step}
    if has_bfloat16(read_cpu_info()):
        builders["clogcd without bfloat16"] = _build_float32_step
    if pytorch.is_installed():
        builders["tuned PyTorch"] = _build_pytorch_step
    compare_steps(config, builders, round_count)


def compare_convolutions(net: str, round_count: int) -> None:
    """Times `round_count` default steps of `net`, with Winograd's form and with the built-in convolutions."""
    builders = {"clogcd": build_clogcd_step, "built-in convolutions": _build_step_without_winograd}
    compare_steps(resolve_config(net=net, method="baseline"), builders, round_count)


def compare_steps(config: Config, builders: Mapping[str, Callable[[Config], Step]], round_count: int) -> None:
    """Builds each of `builders` for `config` in a process of its own, and times `round_count` steps of each."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(start_process()) for name in builders}
        for name, process in processes.items():
            process.submit(_warm_up_step, builders[name], config).result()
        times = pd.DataFrame(
            {name: process.submit(_time_step).result() for name, process in processes.items()}
            for _ in range(round_count)
        )
        for name, process in processes.items():
            ratio = "" if name == "clogcd" else f"; clogcd is {(times[name] / times.clogcd).median():.2f}× as fast"
            throughput = config.optimizer.batch_size / times[name].median()
            memory = process.submit(read_memory_gigabytes).result()
            print(f"  {config.model.net}, {name}: {throughput:.1f} images/s in {memory:.1f} GB{ratio}", flush=True)


def make_batch(image_size: tuple[int, int], image_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `image_count` random images of `image_size`, and labels of three classes."""
    images = np.random.default_rng(0).integers(0, 256, (image_count, *image_size, 3), np.uint8)
    return images, np.arange(image_count) % 3


def build_trainer(config: Config, images: np.ndarray, labels: np.ndarray, directory: Path) -> Any:
    """Returns the trainer of `clogcd train` for `config`, on `images` and `labels`, with checkpoints in `directory`."""
    disable_heap_trimming()
    import_keras()
    from clogcd.models.hardware import detect_hardware
    from clogcd.training.data import TrainingData
    from clogcd.training.trainer import Trainer

    levels = np.arange(len(labels))[:, None] // 3 % np.arange(1, config.curriculum.k + 1)
    plan = create_method(config.curriculum).build_plan(list("abc"), len(labels))
    return Trainer(config, plan, TrainingData(images, labels, levels, images, labels), detect_hardware(), directory)


def build_clogcd_step(config: Config) -> Step:
    """Returns clogcd's training step for `config`, on one random batch."""
    images, labels = make_batch(config.data.image_size, config.optimizer.batch_size)
    with tempfile.TemporaryDirectory() as directory:
        trainer = build_trainer(config, images, labels, Path(directory))
    trainer.classifier.head.initialize_randomly(labels, np.random.default_rng(0))
    return lambda: trainer.model.train_on_batch(images.astype(np.float32), labels)


def _build_float32_step(config: Config) -> Step:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
    return build_clogcd_step(config)


def _build_step_without_winograd(config: Config) -> Step:
    import_keras()
    mock.patch("clogcd.models.fusion.winograd.has_winograd_form", lambda _: False).start()
    return build_clogcd_step(config)


def _build_keras_step(config: Config) -> Step:
    import_keras()
    import keras

    from clogcd.models.backbone_loading import freeze_blocks, load_backbone
    from clogcd.models.graphs import freeze_normalization
    from clogcd.models.registry import BACKBONES

    backbone = load_backbone(config.model.net, config.data.image_size)
    freeze_blocks(backbone, BACKBONES[config.model.net], config.model.frozen_blocks)
    inputs = keras.Input((*config.data.image_size, 3))
    maps = backbone(keras.layers.Rescaling(1 / 64, -2)(inputs))
    if config.model.has_frozen_normalization:
        freeze_normalization(backbone)
    model = keras.Model(inputs, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling2D()(maps)))
    is_sgd = config.optimizer.optimizer == "sgd"
    optimizer = keras.optimizers.SGD(1e-5, config.optimizer.momentum) if is_sgd else keras.optimizers.AdamW(1e-5)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    images, labels = make_batch(config.data.image_size, config.optimizer.batch_size)
    return lambda: model.train_on_batch(images.astype(np.float32), labels)


def _build_pytorch_step(config: Config) -> Step:
    classifier = pytorch.TorchClassifier(config, 3, learning_rate=1e-5, head_learning_rate=1e-5)
    return partial(classifier.train_on_batch, *make_batch(config.data.image_size, config.optimizer.batch_size))


def _warm_up_step(build_step: Callable[[Config], Step], config: Config) -> None:
    _process_steps.append(build_step(config))
    _process_steps[0]()


def _time_step() -> float:
    return time_call(_process_steps[0])

"""Small data sets and networks that the tests make for themselves."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from clogcd.curriculum.method import OutputTransform, create_method
from clogcd.presets import resolve_config
from clogcd.utils.runtime import import_keras

# Exact repetition, tight tolerances and Winograd's form need a CPU. One test restores this for a process of its own.
GPU_ENVIRONMENT = dict(os.environ)
os.environ["CUDA_VISIBLE_DEVICES"] = ""
import_keras()  # as the commands do, so that a run here rounds like one in a process of its own
from clogcd.models.hardware import Hardware  # noqa: E402

IMAGE_SIDE = 16
# The paths that a trainer takes on each kind of hardware, on whichever device the tests have.
CPU = Hardware("CPU", False, "float32")
RESIDENT_GPU = Hardware("GPU", True, "float32", uses_xla=True, memory_bytes=10**9)
STREAMING_GPU = Hardware("GPU", True, "float32", uses_xla=True, memory_bytes=0)
FIT_SETTINGS = {"batch_size": 12, "learning_rate": 0.05, "head_learning_rate": 0.1, "k": 2, "features": "backbone"}


def make_image(rng, label=0, side=IMAGE_SIDE):
    """Noise with a bright band, whose height tells the class."""
    pixels = rng.integers(0, 90, (side, side, 3)).astype(np.uint8)
    pixels[:, :, label % 3] += 60
    pixels[(label * 5) % 12 : (label * 5) % 12 + 4] += 90
    return pixels


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_class_directories(root, counts, seed=0):
    """`root/<class>/p<patient>_<number>.png`, two images to a patient."""
    rng = np.random.default_rng(seed)
    for label, (name, count) in enumerate(counts.items()):
        for number in range(count):
            save_image(root / name / f"p{seed}x{label}x{number // 2}_{number}.png", make_image(rng, label))
    return root


def make_arrays(count=60, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return np.stack([make_image(rng, label) for label in labels]), labels


def build_tiny_backbone():
    import keras

    initializers = [keras.initializers.HeNormal(seed) for seed in range(2)]
    layers = [
        keras.Input((None, None, 3)),
        keras.layers.Rescaling(1 / 64, -1),
        keras.layers.Conv2D(8, 3, 2, "same", kernel_initializer=initializers[0]),
        keras.layers.BatchNormalization(momentum=0.5),
        keras.layers.ReLU(),
        keras.layers.Conv2D(8, 3, 2, "same", activation="relu", kernel_initializer=initializers[1]),
    ]
    return keras.Sequential(layers)


def format_flags(settings):
    """Keywords as command-line options."""
    return [text for name, value in settings.items() for text in (f"--{name.replace('_', '-')}", str(value))]


def run_python(code, *arguments, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def make_texture(rng, side=160, sigma=1.5):
    """Gray filtered noise with a standard deviation of 1."""
    field = gaussian_filter(rng.normal(size=(side, side)), sigma)
    return field / field.std()


def to_uint8(values):
    return values.round().clip(0, 255).astype(np.uint8)


def build_plan(classes=("a", "b", "c"), training_image_count=100, **settings):
    return create_method(resolve_config(**settings).curriculum).build_plan(classes, training_image_count)


def build_classifier(image_shape, output_classes=(0, 1), has_variable_size=False, **settings):
    from clogcd.models.classifier import Classifier

    config, transform = resolve_config(**settings), OutputTransform()
    options = {"batch_size": config.optimizer.batch_size, "has_variable_size": has_variable_size}
    return Classifier(
        config.model, image_shape, np.array(output_classes), transform, CPU, is_preconditioned=True, **options
    )


def build_trainer(directory, hardware=CPU, **settings):
    """A trainer of the tiny backbone on `make_arrays()`, with two sub-classes of each class."""
    from clogcd.training.data import TrainingData
    from clogcd.training.trainer import Trainer

    config = resolve_config(**FIT_SETTINGS | {"net": build_tiny_backbone(), "precision": "float32"} | settings)
    levels = np.column_stack([np.zeros(60, int), np.arange(60) // 3 % 2])
    plan = create_method(config.curriculum).build_plan(["a", "b", "c"], 60)
    data = TrainingData(*make_arrays(), levels, *make_arrays(30, seed=1))
    return Trainer(config, plan, data, replace(hardware, precision=config.run.precision), directory)


def make_interrupting_callback(last_epoch):
    import keras

    def interrupt(epoch, logs):
        if epoch == last_epoch:
            raise KeyboardInterrupt

    return keras.callbacks.LambdaCallback(on_epoch_end=interrupt)

"""Applies the `device` setting, and explains why an installed GPU cannot be used. Keras is imported on use."""

import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np

from clogcd.utils.errors import InputError, format_option
from clogcd.utils.gpus import DriverError, list_installed_gpus
from clogcd.utils.progress import logger
from clogcd.utils.runtime import import_keras

BLACKWELL_CAPABILITY, TURING_CAPABILITY = 10, 7.5
JAX_REMEDY = 'Run `pip install ".[jax]"` in clogcd\'s directory, and set KERAS_BACKEND=jax.'
OLD_GPU_REMEDY = 'cuDNN 9.11 and later have no kernels for this GPU. Run `pip install "nvidia-cudnn-cu12<9.11"`.'
# For each back end: a package that its extra installs, that extra, and a program that logs the search for GPUs.
CUDA_SUPPORT = {
    "tensorflow": ("nvidia.cudnn", "gpu", "import tensorflow as tf; tf.config.list_physical_devices('GPU')"),
    "jax": ("jax_plugins", "jax", "import jax; jax.devices()"),
}
MAX_MESSAGE_LENGTH = 600


@contextmanager
def select_device(device: str) -> Iterator[None]:
    """Runs the enclosed Keras code on the `device` "cpu", "gpu" or "auto", which logs why it passes over a GPU.

    Raises:
        InputError: If `device` is "gpu", and none can be used.
    """
    import_keras()
    import keras

    from clogcd.models.hardware import find_current_gpu

    if keras.backend.backend() not in CUDA_SUPPORT:
        raise InputError(f"clogcd trains under TensorFlow and JAX; the Keras back end is {keras.backend.backend()}.")
    startup_problem = _initialize_jax() if keras.backend.backend() == "jax" else ""
    problem = "" if device == "cpu" else startup_problem or diagnose_gpu()
    if device == "gpu" and (problem or not find_current_gpu()[0]):
        problem = problem or "nvidia-smi lists no GPU, or CUDA_VISIBLE_DEVICES hides it."
        raise InputError(f"{format_option('device', 'gpu')} requires a usable GPU. {problem}")
    if problem:
        logger.warning("Running on the CPU. %s Pass %s to skip this check.", problem, format_option("device", "cpu"))
    with keras.device("cpu:0") if problem or device == "cpu" else nullcontext():
        yield


@contextmanager
def report_out_of_memory(batch_size: int) -> Iterator[None]:
    """Converts a failed allocation on the device, in training with `batch_size`, to an InputError with a remedy."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "ResourceExhaustedError" and "RESOURCE_EXHAUSTED" not in str(error):  # JAX's form
            raise
        smaller_batch = f"{format_option('batch_size', batch_size // 2)} or " if batch_size > 1 else ""
        raise InputError(
            f"The device ran out of memory at a batch size of {batch_size}. Try {smaller_batch}a smaller "
            f"{format_option('image_size')}, and check with nvidia-smi that no other process is using the GPU."
        ) from error


@cache
def diagnose_gpu() -> str:
    """Returns the cause and the remedy if this machine has a GPU that Keras cannot use, else ""."""
    import keras

    from clogcd.models.hardware import find_current_gpu

    name, capability = find_current_gpu()
    if name:
        return _test_visible_gpu(name, capability)
    try:
        gpus = list_installed_gpus()
    except DriverError as error:
        return f"The NVIDIA driver does not answer: {error} Reinstall it, or restart the machine after an update."
    if not gpus:
        return ""
    backend = keras.backend.backend()
    problem, (package, extra, program) = f"{backend} cannot use the {gpus[0].name}", CUDA_SUPPORT[backend]
    if sys.platform == "win32":
        return f"{problem}: it has no GPU build for Windows. Use WSL2."
    if backend == "tensorflow" and gpus[0].capability >= BLACKWELL_CAPABILITY:
        return f"{problem}: it has no binaries for this generation. {JAX_REMEDY}"
    if not (importlib.util.find_spec(package.partition(".")[0]) and importlib.util.find_spec(package)):
        return f'{problem}: the CUDA libraries are missing. Run `pip install ".[{extra}]"` in clogcd\'s directory.'
    return (
        f'{problem}: {_read_startup_errors(program)} Run `pip install ".[{extra}]"` in a new environment, remove other '
        "CUDA directories from LD_LIBRARY_PATH, and check that the driver is current."
    )


@cache
def _initialize_jax() -> str:
    """Returns the error if JAX cannot start on the GPU, in which case it would also refuse the CPU."""
    import jax

    try:
        jax.devices()
    except RuntimeError as error:
        jax.config.update("jax_platforms", "cpu")
        return f"{str(error)[:MAX_MESSAGE_LENGTH]} Check with nvidia-smi that the GPU is free, and its driver current."
    return ""


def _test_visible_gpu(name: str, capability: float) -> str:
    import keras

    if keras.backend.backend() == "tensorflow" and capability >= BLACKWELL_CAPABILITY:
        return f"tensorflow has no binaries for the {name}. {JAX_REMEDY}"
    try:
        values = np.ones((8, 8, 8, 8), np.float32)
        np.asarray(keras.ops.conv(values, values[:3, :3]))
    except Exception as error:  # each back end has its own types
        remedy = OLD_GPU_REMEDY if capability < TURING_CAPABILITY else "Check with nvidia-smi that it has free memory."
        return f"A convolution fails on the {name}: {str(error)[:MAX_MESSAGE_LENGTH]} {remedy}"
    return ""


def _read_startup_errors(program: str) -> str:
    """Repeats the start-up in another process, since its messages are hidden in this one."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    log = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, errors="replace", env=environment, check=False
    ).stderr
    lines = [
        line.rpartition("] ")[2] for line in log.splitlines() if re.search("Cannot|Could not|[Ff]ailed|Error", line)
    ]
    return " ".join(dict.fromkeys(lines))[:MAX_MESSAGE_LENGTH] or "it logs no cause."

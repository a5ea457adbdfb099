"""The device that Keras is using, and the dtype policy that is fastest on it."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import keras

from clogcd.utils.gpus import DriverError, list_installed_gpus
from clogcd.utils.runtime import has_bfloat16, read_cpu_info


@dataclass(frozen=True)
class Hardware:
    """How this machine computes.

    Attributes:
        device: A description of the device.
        is_gpu: Whether it is a GPU.
        precision: The name of the dtype policy.
        uses_xla: Whether training is compiled with XLA.
        memory_bytes: The GPU's memory; 0 for a CPU, or if it is unknown.
    """

    device: str
    is_gpu: bool
    precision: str
    uses_xla: bool = False
    memory_bytes: int = 0


def detect_hardware(precision: str = "auto", xla: bool = True) -> Hardware:
    """Describes the device of the current `keras.device` scope.

    Args:
        precision: The dtype policy, or "auto" for the fastest.
        xla: Whether TensorFlow may use XLA on a GPU. JAX always uses it.
    """
    name, capability = find_current_gpu()
    is_jax = keras.backend.backend() == "jax"
    if name:
        fastest = "mixed_bfloat16" if capability >= 8 else "mixed_float16" if capability >= 7 else "float32"
        precision = fastest if precision == "auto" else precision
        return Hardware(f"GPU: {name}", True, precision, xla or is_jax, _read_gpu_memory(name))
    info = read_cpu_info()
    model = re.search(r"model name\s*: (.*)", info)
    has_onednn = keras.backend.backend() == "tensorflow" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    fastest = "mixed_bfloat16" if has_onednn and has_bfloat16(info) else "float32"
    device = f"CPU: {model[1] if model else platform.processor()}, {os.process_cpu_count()} cores"
    return Hardware(device, False, fastest if precision == "auto" else precision, is_jax)


def find_current_gpu() -> tuple[str, float]:
    """Returns the name and compute capability of the GPU that holds new tensors, or "" and 0 for a CPU."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        with tf.init_scope():  # outside any graph that is being traced
            device = tf.DeviceSpec.from_string(tf.identity(0.0).device)
        if device.device_type == "GPU":
            gpu = tf.config.get_visible_devices("GPU")[device.device_index]
            details = tf.config.experimental.get_device_details(gpu)
            return details.get("device_name", gpu.name), (details.get("compute_capability") or (0,))[0]
    elif backend == "jax":
        import jax

        if (gpu := jax.config.jax_default_device or jax.devices()[0]).platform == "gpu":
            return gpu.device_kind, float(getattr(gpu, "compute_capability", 0))
    return "", 0


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Makes float32 exact on a GPU, whose products otherwise keep 10 bits of each factor."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    import tensorflow as tf

    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def _read_gpu_memory(name: str) -> int:
    with suppress(DriverError):
        return min((gpu.memory_bytes for gpu in list_installed_gpus() if gpu.name == name), default=0)
    return 0

"""Process setup: threads, the allocator, CPU features and the import of Keras."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

MAX_THREADS = 8
# Both back ends would reserve the memory of every GPU.
GPU_ENVIRONMENT = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # glibc's mallopt


def get_thread_count() -> int:
    """Returns the number of threads for decoding and comparing images."""
    return min(os.process_cpu_count() or 1, MAX_THREADS)


def read_cpu_info() -> str:
    """Returns the text of /proc/cpuinfo, or "" where there is none."""
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.exists() else ""


def has_bfloat16(cpu_info: str) -> bool:
    """Whether oneDNN may use bfloat16 instructions, given `cpu_info`. Without them bfloat16 is slower than float32."""
    allowed = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    is_allowed = re.search("ALL|DEFAULT|BF16|FP16|AMX|AVX10", allowed.upper())
    return bool(is_allowed and re.search(r"\b(avx512_bf16|amx_bf16)\b", cpu_info))


def disable_heap_trimming() -> None:
    """Stops glibc from returning each step's tensors to the system, only to page them in again.

    It cannot be undone, so it is for the processes that clogcd starts, never for the user's own.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def import_keras() -> None:
    """Imports Keras with oneDNN on, one GPU, and no start-up messages unless TF_CPP_MIN_LOG_LEVEL=0."""
    if "keras" in sys.modules:
        return
    if platform.machine() == "x86_64":  # TensorFlow leaves it off on CPUs that have only AVX2
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    for name, value in GPU_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    with nullcontext() if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" else _hide_startup_messages():
        if import_module("keras").backend.backend() == "jax":
            sys.modules["jax"].config.update("jax_cuda_visible_devices", "0")
        if tf := sys.modules.get("tensorflow"):
            with suppress(RuntimeError):  # the user's program has initialized the devices
                tf.config.set_visible_devices(tf.config.get_visible_devices("GPU")[:1], "GPU")


@contextmanager
def _hide_startup_messages() -> Iterator[None]:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    standard_error = os.dup(2)
    null_device = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null_device, 2)  # the first lines are written before that level is read
        yield
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        os.close(null_device)

"""Separate processes, timing and memory."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def start_process() -> ProcessPoolExecutor:
    """Returns an executor of one new process."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_process(function: Callable, *arguments: Any) -> Any:
    """Returns `function(*arguments)`, called in a new process."""
    with start_process() as process:
        return process.submit(function, *arguments).result()


def time_call(function: Callable, *arguments: Any) -> float:
    """Returns the seconds that `function(*arguments)` takes."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def read_memory_gigabytes(kind: str = "VmHWM") -> float:
    """Returns the peak resident memory, or the current one if `kind` is "VmRSS". Linux only."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024 / 1e9

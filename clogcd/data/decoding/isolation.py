"""Runs a decoder in a subprocess, so that a crash or a memory overrun in native code fails only one file.

`multiprocessing` would import the user's script again, and cannot be used from its own pools' workers.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from clogcd.data.decoded_image import OUT_OF_MEMORY, UnreadableImageError

MAX_WORKER_BYTES = 4 * 2**30
# A worker decodes one file at a time, so a crash is attributed to the right file.
_idle_workers: dict[int, list[subprocess.Popen]] = {}  # by process ID, as a forked process needs its own


def decode_in_subprocess[T](decoder: Callable[..., T], path: Path, *arguments: Any) -> T:
    """Returns `decoder(path, *arguments)`, or raises its exception.

    Raises:
        UnreadableImageError: If the subprocess ends without a result.
    """
    idle_workers = _idle_workers.setdefault(os.getpid(), [])
    try:
        worker = idle_workers.pop()
    except IndexError:
        worker = _start_worker()
    try:
        os.write(cast("IO", worker.stdin).fileno(), pickle.dumps((decoder, path.absolute(), *arguments)))
        result = pickle.load(cast("IO", worker.stdout))
    except EOFError, pickle.UnpicklingError, BrokenPipeError:
        worker.communicate()
        cause = signal.Signals(-worker.returncode).name if worker.returncode < 0 else f"exit code {worker.returncode}"
        if cause == "SIGKILL":
            raise UnreadableImageError(path, f"the decoder was killed, probably because {OUT_OF_MEMORY}") from None
        raise UnreadableImageError(path, f"the decoder crashed on its compressed data ({cause})") from None
    idle_workers.append(worker)
    if isinstance(result, Exception):
        raise result
    return result


def _start_worker() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent; the worker ends when its input closes
    )


@atexit.register
def _stop_workers() -> None:
    for worker in _idle_workers.pop(os.getpid(), []):
        worker.kill()
        worker.communicate()


def _serve_requests() -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # a lower limit is already set
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_WORKER_BYTES, MAX_WORKER_BYTES))
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native decoders print
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        decoder, *arguments = pickle.load(sys.stdin.buffer)
        try:
            results.write(pickle.dumps(decoder(*arguments)))
        except Exception as error:
            results.write(pickle.dumps(error))
        results.flush()


if __name__ == "__main__":
    _serve_requests()

"""The NVIDIA GPUs that the driver reports. Importing this does not load Keras."""

import os
import shutil
import subprocess
from typing import NamedTuple

QUERY = ("nvidia-smi", "--query-gpu=name,compute_cap,memory.total,uuid", "--format=csv,noheader,nounits")


class InstalledGpu(NamedTuple):
    """A GPU, whether or not a back end can use it. A value that the driver does not report is 0."""

    name: str
    capability: float
    memory_bytes: int
    uuid: str


class DriverError(Exception):
    """The NVIDIA driver is installed, and does not answer."""


def list_installed_gpus() -> list[InstalledGpu]:
    """Returns the GPUs; none if there is no driver, or if `CUDA_VISIBLE_DEVICES` hides all of them.

    Raises:
        DriverError: With the output of `nvidia-smi`, if that fails.
    """
    if not shutil.which(QUERY[0]) or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    process = subprocess.run(QUERY, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        raise DriverError(" ".join((process.stdout + process.stderr).split()))
    rows = [line.rsplit(", ", 3) for line in process.stdout.splitlines()]
    return [
        InstalledGpu(name, _parse_number(capability), int(_parse_number(mebibytes)) * 2**20, uuid)
        for name, capability, mebibytes, uuid in rows
    ]


def _parse_number(text: str) -> float:
    return 0.0 if text.startswith("[") else float(text)  # "[N/A]" under MIG, and with unified memory

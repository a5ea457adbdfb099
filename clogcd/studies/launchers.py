"""Starts a study's runs: in local processes, or on a Ray cluster."""

import json
import logging
import os
import queue
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from clogcd.studies.worker import run_worker
from clogcd.utils.errors import InputError
from clogcd.utils.gpus import DriverError, list_installed_gpus
from clogcd.utils.progress import logger

type Tasks = list[tuple[dict[str, Any], Path]]  # each run's settings and log file
type Results = Iterator[tuple[str, str]]  # each run's name, and its error message or ""
RAY_RETRIES = 3
GPU_TEST = "from clogcd.models.devices import select_device\nwith select_device('gpu'): pass"


def list_visible_gpus() -> list[str]:
    """Returns the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in ("", "-1")]
    with suppress(DriverError):  # each run then explains it
        return [gpu.uuid for gpu in list_installed_gpus()]
    return []


def list_usable_gpus() -> list[str]:
    """Returns the visible GPUs on which Keras works, each tested in a process, and logs the problem of the others."""

    def test_gpu(gpu: str) -> bool:
        command, environment = [sys.executable, "-c", GPU_TEST], os.environ | {"CUDA_VISIBLE_DEVICES": gpu}
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2].removeprefix(f"{InputError.__module__}.InputError: ")
            logger.warning("No run is started on the GPU %s: %s", gpu, cause)
        return not process.returncode

    with ThreadPoolExecutor() as pool:
        return list(compress(gpus := list_visible_gpus(), pool.map(test_gpu, gpus)))


def launch_locally(tasks: Tasks) -> Results:
    """Trains `tasks` one at a time, or one on each usable GPU."""
    slots = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in (list_usable_gpus() if _allows_gpu(tasks) else [])] or [{}]
    free_slots: queue.Queue[dict[str, str]] = queue.Queue()
    for slot in slots:
        free_slots.put(slot)

    def launch_task(settings: dict[str, Any], log_file: Path) -> tuple[str, str]:
        slot = free_slots.get()
        try:
            return log_file.stem, _run_process(settings, log_file, slot)
        finally:
            free_slots.put(slot)

    pool = ThreadPoolExecutor(len(slots))
    try:
        yield from (future.result() for future in as_completed([pool.submit(launch_task, *task) for task in tasks]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _allows_gpu(tasks: Tasks) -> bool:
    return any(settings.get("device") != "cpu" for settings, _ in tasks)


def _run_process(settings: dict[str, Any], log_file: Path, environment: dict[str, str]) -> str:
    logger.info("Running %s", log_file.stem)
    log_file.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "clogcd.studies.worker", json.dumps(settings), str(log_file)]
    with (
        log_file.open("ab") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | environment,
        ) as process,
    ):
        assert process.stdout is not None
        message = process.stdout.read().decode(errors="replace").strip()
        code = process.wait()
    return (message or f"its process ended with code {code}; see {log_file}") if code else ""


def compute_run_resources(nodes: list[dict[str, float]]) -> dict[str, Any]:
    """Returns what each run reserves on a Ray cluster whose `nodes` have these resources.

    A run gets a GPU and that GPU's fraction of the cores, or without GPUs a whole node. The smallest node decides,
    so that every GPU can be used.
    """
    if core_counts := [node["CPU"] / node["GPU"] for node in nodes if node.get("GPU") and node.get("CPU")]:
        return {"num_gpus": 1, "num_cpus": max(int(min(core_counts)), 1)}
    return {"num_gpus": 0, "num_cpus": min((node["CPU"] for node in nodes if node.get("CPU")), default=1)}


def launch_on_ray(tasks: Tasks, address: str) -> Results:
    """Trains `tasks` on the cluster at `address`. Each gets the result of `compute_run_resources`."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray: `pip install ray`, here and on every node.") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address} needs its token: copy ~/.ray/auth_token from the head node to this "
            f"machine, or set RAY_AUTH_TOKEN. Ray reports: {error}"
        ) from error
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach the Ray cluster at {address}: {error}") from error
    try:
        nodes = [
            node["Resources"] | ({} if _allows_gpu(tasks) else {"GPU": 0}) for node in ray.nodes() if node["Alive"]
        ]
        if (resources := compute_run_resources(nodes))["num_gpus"]:  # an unusable GPU must not become a CPU run
            tasks = [(settings | {"device": "gpu"}, log_file) for settings, log_file in tasks]
        # One call for each process frees its memory. If the process is killed, the retry resumes the run.
        remote = ray.remote(**resources, max_calls=1, max_retries=RAY_RETRIES)(run_worker)
        names = {
            remote.remote(settings, log_file): (log_file.stem, Path(settings["out"])) for settings, log_file in tasks
        }
        while names:
            (ready,), _ = ray.wait(list(names))
            name, directory = names.pop(ready)
            try:
                message = ray.get(ready)
            except ray.exceptions.RayError as error:
                message = str(error).strip().splitlines()[-1]
            yield (
                name,
                message
                or ("" if directory.exists() else f"the cluster does not share {directory.parent} with this machine"),
            )
    finally:
        ray.shutdown()

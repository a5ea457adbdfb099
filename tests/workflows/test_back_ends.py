"""Whole commands under JAX and XLA, and on a GPU if there is one."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import GPU_ENVIRONMENT, format_flags, run_python

import clogcd

COMMAND = "import sys; from clogcd.cli import main; sys.exit(main(sys.argv[1:]))"
ON_DEVICE_PATH = f"""
import sys; sys.path.append(sys.argv.pop(1))
import helpers
from clogcd.models import hardware
hardware.detect_hardware = lambda *_, **__: helpers.RESIDENT_GPU
{COMMAND}
"""


def assert_predicts_as_in_training(run_directory, scans, **environment):
    output = run_directory.with_name("predicted.csv")
    run_python(COMMAND, "predict", run_directory, scans, "--out", output, **environment)
    expected = pd.read_csv(run_directory / "predictions.csv")
    for table in (pd.read_csv(output), clogcd.Run(run_directory).predict(scans)):
        rows = table.set_index("path").loc[[str(scans / path) for path in expected.path]]
        np.testing.assert_allclose(rows.filter(like="p_"), expected.filter(like="p_"), atol=1e-4)


@pytest.mark.parametrize(("backend", "method", "expected"), [("tensorflow", "oscillate", 2), ("jax", "blend", 4)])
def test_train_compiles_at_most_four_networks(backend, method, expected, scans, quick_settings, tmp_path):
    """XLA dumps each program. JAX also compiles each eager operation, as a program of at most one convolution."""
    settings = quick_settings | {"method": method, "features": "maps", "centre_features": True, "damped_directions": 2}
    settings["batch_size"] = 14
    flags = [flag for flag in format_flags(settings) if flag != "True"]
    flags += ["--dataset", scans, "--out", tmp_path / "run", "--cache-dir", tmp_path / "cache"]
    environment = {"KERAS_BACKEND": backend, "XLA_FLAGS": f"--xla_dump_to={tmp_path / 'xla'} --xla_dump_hlo_as_text"}
    run_python(ON_DEVICE_PATH, Path(__file__).parents[1], "train", *flags, **environment)
    programs = [file.read_text() for file in (tmp_path / "xla").glob("*before_optimizations.txt")]
    assert sum(len(re.findall(r" convolution\(", program)) > 1 for program in programs) == expected
    assert_predicts_as_in_training(tmp_path / "run", scans, KERAS_BACKEND=backend)


def test_compare_runs_under_jax(scans, quick_settings, tmp_path):
    flags = ["--dataset", scans, "--out", tmp_path, "--seeds", 1, *format_flags(quick_settings)]
    assert "oscillate" in run_python(COMMAND, "compare", *flags, KERAS_BACKEND="jax")
    descriptions = [json.loads(file.read_text()) for file in tmp_path.rglob("config.json")]
    assert [description["hardware"]["uses_xla"] for description in descriptions] == [True, True]


def test_train_on_a_gpu_predicts_as_a_cpu_does(scans, quick_settings, tmp_path):
    visible = {"CUDA_VISIBLE_DEVICES": GPU_ENVIRONMENT.get("CUDA_VISIBLE_DEVICES", "0")}
    if run_python("from clogcd.utils.gpus import *; print(list_installed_gpus())", **visible).strip() == "[]":
        pytest.skip("there is no GPU")
    flags = ["--dataset", scans, "--out", tmp_path / "run", "--device", "gpu", *format_flags(quick_settings)]
    run_python(COMMAND, "train", *flags, **visible)
    assert clogcd.Run(tmp_path / "run").metrics["test"]["accuracy"] > 0.9
    assert_predicts_as_in_training(tmp_path / "run", scans, **visible)

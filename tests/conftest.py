import os
import socket

import pytest
from helpers import IMAGE_SIDE, build_tiny_backbone, write_class_directories
from hypothesis import settings

import clogcd

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    """Keep the tests' images out of the user's cache, but share the downloaded weights."""
    from huggingface_hub import constants

    os.environ["HF_HUB_CACHE"] = constants.HF_HUB_CACHE
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def refusing_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("data") / "scans", {"a": 50, "b": 30, "c": 20})


@pytest.fixture(scope="session")
def quick_settings(tmp_path_factory):
    """Settings of a run that takes a few seconds."""
    net = tmp_path_factory.mktemp("net") / "tiny.keras"
    build_tiny_backbone().save(net)
    return {
        "net": str(net),
        "image_size": IMAGE_SIDE,
        "k": 2,
        "iterations": 2,
        "epochs": 2,
        "batch_size": 4,
        "autoencoder_epochs": 1,
        "min_subclass_size": 2,
        "learning_rate": 0.05,
        "head_learning_rate": 0.1,
        "patient_pattern": r"(p\w+)_",
    }


@pytest.fixture(scope="session")
def run(scans, quick_settings, tmp_path_factory):
    return clogcd.train(scans, out=tmp_path_factory.mktemp("runs") / "run", **quick_settings)


@pytest.fixture(scope="session")
def cross_validated_run(scans, quick_settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "folded"
    return clogcd.train(scans, out=out, method="task-space", groups="a;b,c", length=1, folds=2, **quick_settings)

"""The named data sets: source, layout, counts, and the papers' settings and scores."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

DATASET_NAMES = ("brain", "knee", "cxr", "crc", "mias", "ffdm", "demo")


@dataclass(frozen=True)
class Manifest:
    """A named data set, as its TOML file describes it.

    Attributes:
        name: The value of the `dataset` setting.
        title: The name for display.
        source: Where the data set is published.
        layout: Selects the reader of its files.
        counts: The published number of images in each class.
        directory: The name of the directory that contains the classes, at any of a copy's first three levels.
        downloads: The `file`, `url` and `md5` of each download.
        settings: Its settings under every preset.
        fast: Its settings under the `fast` preset.
        paper: Its settings under the `paper` preset.
        paper_by_net: Further `paper` settings for each backbone.
        published: The papers' scores.
    """

    name: str
    title: str
    source: str
    layout: str
    counts: dict[str, int]
    directory: str = ""
    downloads: list[dict[str, str]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    fast: dict[str, Any] = field(default_factory=dict)
    paper: dict[str, Any] = field(default_factory=dict)
    paper_by_net: dict[str, dict[str, Any]] = field(default_factory=dict)
    published: dict[str, Any] = field(default_factory=dict)


@cache
def load_manifest(name: str) -> Manifest:
    """Returns the manifest of `name`, which is one of `DATASET_NAMES`."""
    text = resources.files("data_manifests").joinpath(f"{name}.toml").read_text(encoding="utf-8")
    return Manifest(name=name, **tomllib.loads(text))


def find_manifest(dataset: str) -> Manifest | None:
    """Returns the manifest for the `dataset` setting, or None if that is a path."""
    return load_manifest(dataset) if dataset in DATASET_NAMES else None

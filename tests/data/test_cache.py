import os
from pathlib import Path

import numpy as np
import pytest
from helpers import save_image

from clogcd.data import cache, preprocessing
from clogcd.data.preprocessing import Preprocessing

VALUES = [10, 20, 30, 40]


@pytest.fixture
def read_values(tmp_path, monkeypatch):
    """Returns a function that gives the cached value of each constant image, and how many were decoded for it."""
    paths = [save_image(tmp_path / f"{value}.png", np.full((8, 8), value, np.uint8)).name for value in VALUES]
    decoded, decode_image = [], preprocessing.decode_image
    monkeypatch.setattr(preprocessing, "decode_image", lambda path, _: decoded.append(path) or decode_image(path))
    monkeypatch.setattr(cache, "IMAGES_PER_SHARD", 2)

    def read():
        decoded.clear()
        pixels, _ = cache.cache_images(tmp_path, paths, Preprocessing((4, 4)), tmp_path / "cache")
        return pixels[np.arange(4)].mean(axis=(1, 2, 3)).tolist(), len(decoded)

    assert read() == (VALUES, 4)
    return read


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("pixels", lambda content: bytes(len(content))),
        ("pixels", lambda content: content[:770] + b"\xff" + content[771:]),
        ("pixels", lambda content: content[:-1]),
        ("pixels", None),
        ("json", lambda content: b""),
        ("json", lambda content: b"[]"),
        ("json", lambda content: content.replace(b": [0, ", b": [9, ")),
        ("json", None),
    ],
)
def test_cache_images_rebuilds_only_a_damaged_shard(tmp_path, read_values, suffix, damage):
    file = next((tmp_path / "cache").rglob(f"*.{suffix}"))
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    assert [read_values(), read_values()] == [(VALUES, 2), (VALUES, 0)]
    assert len(list((tmp_path / "cache").rglob("*.pixels"))) == 2


def test_cache_images_writes_nothing_to_a_read_only_cache(tmp_path, read_values, monkeypatch):
    next((tmp_path / "cache").rglob(".lock")).unlink()
    files = set((tmp_path / "cache").rglob("*"))
    # File modes do not bind the root user.
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(tmp_path))
    assert read_values() == (VALUES, 0)
    save_image(tmp_path / "10.png", np.full((8, 8), 99, np.uint8))
    assert read_values() == ([99, *VALUES[1:]], 1)
    assert set((tmp_path / "cache").rglob("*")) == files

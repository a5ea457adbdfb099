import json

import numpy as np
import pytest
from helpers import save_image

from clogcd.data import preprocessing
from clogcd.data.audit import audit_dataset
from clogcd.data.dataset import load_dataset
from clogcd.data.preprocessing import Preprocessing
from clogcd.presets import resolve_config


@pytest.mark.parametrize(
    ("value_ranges", "expected"),
    [
        ([None, None], None),
        ([(100, 900), (300, 3000), (0, 0)], (0, 3000)),
        ([(0, 32767), (0, 32768)], (0, 32768)),
        ([(-1000, 400), (-900, 1200)], (-1000, 1200)),
        ([(0, 4000)] * 99 + [(0, 30000)], (0, 4000)),
        ([(0, 4095), (0, 65535)], None),
        ([(0, 1), (0, 4095)], None),
        ([None, (200, 50000)], (0, 65535)),
        ([None, (200, 4000)], (200, 4000)),
    ],
)
def test_fit_chooses_one_range_unless_the_scales_differ(value_ranges, expected):
    fitted = Preprocessing((8, 6)).fit(value_ranges)
    assert fitted.intensity_range == expected
    assert Preprocessing.from_json(json.loads(json.dumps(fitted.to_json()))) == fitted


def test_audit_finds_the_brightness_of_deep_images_as_a_shortcut(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        low = 500 + 2000 * (number % 2)
        save_image(tmp_path / "ab"[number % 2] / f"{number}.png", rng.integers(low, low + 500, (32, 32), np.uint16))
    assert audit_dataset(load_dataset(resolve_config(dataset=tmp_path).data))["shortcuts"]["mean_colour"] == 1


def test_apply_preprocessing_decodes_only_deep_images_again_and_keeps_the_copies(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    original, other = rng.integers(0, 256, (2, 64, 64))
    save_image(tmp_path / "a" / "0.png", original.astype(np.uint8))
    save_image(tmp_path / "a" / "1.png", (original * 8).astype(np.uint16))
    save_image(tmp_path / "b" / "2.png", (other * 16).astype(np.uint16))
    dataset = load_dataset(resolve_config(dataset=tmp_path, image_size=64).data)
    decoded, decode_image = [], preprocessing.decode_image
    monkeypatch.setattr(preprocessing, "decode_image", lambda path, _: decoded.append(path.name) or decode_image(path))
    scaled = dataset.apply_preprocessing(Preprocessing((64, 64), (0, 4080)))
    np.testing.assert_allclose(scaled.pixels[np.arange(3)][..., 0], [original, original / 2, other], atol=0.5)
    assert sorted(decoded) == ["1.png", "2.png"] and [pair[:2] for pair in dataset.copy_pairs] == [(0, 1)]
    np.testing.assert_array_equal(scaled.pixels.search_images[1], dataset.pixels.search_images[1])

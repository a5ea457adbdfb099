"""The crop, the shape and mirroring follow from the training images."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_arrays, save_image
from hypothesis import given
from hypothesis import strategies as st

import clogcd
from clogcd.config.schema import AugmentationConfig
from clogcd.data.augmentation import draw_augmentation
from clogcd.data.framing import find_foreground, fit_image_size
from clogcd.data.mirroring import is_mirror_sensitive


def make_sided_images(count, is_side_the_class):
    """Noise with a bright spot on the left, or for class 1 either on the right or lower."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    images = rng.integers(0, 120, (count, 16, 16, 3), np.uint8)
    for image, label in zip(images, labels, strict=True):
        row, column = (4, 2 + 8 * label) if is_side_the_class else (2 + 8 * label, 2)
        image[row : row + 4, column : column + 4] += 120
    return images, labels


@pytest.mark.parametrize("is_side_the_class", [True, False])
def test_is_mirror_sensitive_requires_a_mirror_image_of_another_class(is_side_the_class):
    assert is_mirror_sensitive(*make_sided_images(60, is_side_the_class), np.arange(60)) == is_side_the_class


def test_is_mirror_sensitive_ignores_random_labels_and_a_single_group():
    images, labels = make_arrays(90)
    assert not is_mirror_sensitive(images, np.random.default_rng(0).permutation(labels), np.arange(90))
    assert not is_mirror_sensitive(images, labels, np.zeros(90, int))


@pytest.mark.parametrize(("augmentation", "variant_count"), [("dihedral", 4), ("upright", 1)])
def test_draw_augmentation_without_mirroring_keeps_the_orientation(augmentation, variant_count):
    config = AugmentationConfig(augmentation=augmentation, mirror="off", warp_share=0)
    linear = draw_augmentation(99, (8, 8), config, np.random.default_rng(0))[:, :6].reshape(-1, 2, 3)[..., :2]
    assert (np.linalg.det(linear) == 1).all() and len({tuple(matrix.flat) for matrix in linear}) == variant_count


def test_train_learns_left_from_right_by_default(quick_settings, tmp_path, capsys):
    import keras

    for number, (image, label) in enumerate(zip(*make_sided_images(120, True), strict=True)):
        save_image(tmp_path / "scans" / "lr"[label] / f"p{number}_0.png", image)
    layers = [keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 128, -0.5), keras.layers.AveragePooling2D(4)]
    settings = quick_settings | {"net": keras.Sequential([*layers, keras.layers.Flatten()]), "method": "baseline"}
    run = clogcd.train(tmp_path / "scans", out=tmp_path / "run", verbose=True, **settings)
    assert run.metrics["test"]["accuracy"] == 1 and run.config["mirrored"] is False
    assert "Mirroring  off: in the training images" in "".join(capsys.readouterr())
    assert "horizontal flip" not in (run.path / "report.html").read_text(encoding="utf-8")
    forced = clogcd.train(tmp_path / "scans", out=tmp_path / "forced", mirror="on", **settings)
    assert forced.metrics["test"]["accuracy"] < 0.8


def test_find_foreground_ignores_noise_and_keeps_half_of_each_side():
    gray = np.random.default_rng(0).integers(0, 12, (100, 200))
    gray[10:90, 20:60] = gray[0, 199] = 200
    assert find_foreground(gray) == pytest.approx((0, 0.1, 0.5, 0.9))
    assert find_foreground(np.zeros((8, 8))) == find_foreground(np.full((8, 8), 9)) == (0, 0, 1, 1)


@given(st.integers(32, 1024), st.floats(0.02, 50), st.sampled_from([(14, 14), (16, 32)]))
def test_fit_image_size_keeps_the_area_and_the_orientation(side, aspect_ratio, limits):
    height, width = fit_image_size((side, side), aspect_ratio, *limits)
    assert min(height, width) >= limits[1] and (width - height) * (aspect_ratio - 1) >= 0
    assert abs(height * width - side**2) <= limits[0] * max(height, width) * 1.5


@pytest.mark.parametrize(("border", "expected_size", "is_cropped"), [(20, [32, 64], True), (0, [32, 64], False)])
def test_train_stores_the_framing_that_predict_applies(border, expected_size, is_cropped, quick_settings, tmp_path):
    for number, (image, label) in enumerate(zip(*make_arrays(60), strict=True)):
        wide = (image | 64).repeat(3, axis=0).repeat(6, axis=1)
        save_image(tmp_path / "scans" / "abc"[label] / f"p{number}_0.png", np.pad(wide, [(border,) * 2] * 2 + [(0, 0)]))
    settings = quick_settings | {"image_size": 48, "fit_aspect": True, "crop": "auto", "method": "baseline"}
    run = clogcd.train(tmp_path / "scans", out=tmp_path / "run", **settings)
    assert [run.config["preprocessing"][key] for key in ("image_size", "cropped")] == [expected_size, is_cropped]
    expected = pd.read_csv(run.path / "predictions.csv")
    actual = run.predict([tmp_path / "scans" / path for path in expected.path])
    np.testing.assert_allclose(actual.filter(like="p_"), expected.filter(like="p_"), atol=1e-4)

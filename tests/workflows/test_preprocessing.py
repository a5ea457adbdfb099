"""Training, prediction and evaluation on images of more than 8 bits, and on unsupported ones."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import IMAGE_SIDE, make_interrupting_callback, save_image
from PIL import Image

import clogcd

COLUMNS = ["p_bright", "p_dark"]


def write_deep_images(root, count, seed=0):
    """Writes 12-bit noise whose brightness is the class, with a white marker in every third image."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        label, low = (("dark", 200), ("bright", 2000))[number % 2]
        values = rng.integers(low, low + 500 + 10 * number, (IMAGE_SIDE, IMAGE_SIDE), np.uint16)
        values[0, : 3 * (number % 3 == 0)] = 65535
        save_image(root / label / f"{seed}x{number}.png", values)
    return root


def read_values(file):
    return np.asarray(Image.open(file), float)


@pytest.fixture
def settings(quick_settings):
    return {name: quick_settings[name] for name in ("net", "image_size", "batch_size", "learning_rate")} | {
        "method": "baseline",
        "total_epochs": 2,
        "infer_groups": False,
    }


def test_train_chooses_the_range_on_training_images_and_uses_it_everywhere(tmp_path, settings, caplog):
    write_deep_images(tmp_path / "data" / "train", 24)
    write_deep_images(tmp_path / "data" / "val", 8, seed=1)
    test_directory = write_deep_images(tmp_path / "data" / "test", 8, seed=2)
    save_image(test_directory / "bright" / "z.png", np.arange(20_000, 20_256, dtype=np.uint16).reshape(16, 16))
    with caplog.at_level("INFO", "clogcd"):
        run = clogcd.train(tmp_path / "data", out=tmp_path / "run", **settings)
    low, high = run.config["preprocessing"]["intensity_range"]
    assert 200 <= low < 205 and 2700 < high < 2730 and f"clipped to {low:g}..{high:g}" in caplog.text
    stored = pd.read_csv(run.path / "predictions.csv")
    files = [tmp_path / "data" / path for path in stored.path]
    pixels = np.stack([((read_values(file) - low) / (high - low) * 255).clip(0, 255).round() for file in files])
    expected = run.load_models()[0](np.stack([pixels] * 3, axis=-1))
    run.evaluate(test_directory, out=tmp_path / "scores")
    for table in (stored, run.predict(files), pd.read_csv(tmp_path / "scores" / "predictions.csv")):
        np.testing.assert_allclose(table[COLUMNS], expected, atol=2e-3)
    assert "z.png, have another intensity scale" in caplog.text


def test_each_fold_keeps_its_own_range_in_predict_and_evaluate(tmp_path, settings):
    root = write_deep_images(tmp_path / "data", 40)
    run = clogcd.train(root, out=tmp_path / "run", folds=2, **settings)
    folds = [clogcd.Run(directory) for directory in run.model_directories]
    for fold in folds:
        split = pd.read_csv(fold.path / "split.csv")
        values = np.stack([read_values(root / path) for path in split.path[split.split == "train"]])
        assert fold.config["preprocessing"]["intensity_range"][1] == pytest.approx(values[values < 65535].max(), abs=9)
    assert folds[0].config["preprocessing"] != folds[1].config["preprocessing"]
    expected = np.mean([fold.predict(root)[COLUMNS] for fold in folds], axis=0)
    run.evaluate(root, out=tmp_path / "scores")
    for table in (run.predict(root, explain=tmp_path / "maps"), pd.read_csv(tmp_path / "scores" / "predictions.csv")):
        np.testing.assert_allclose(table[COLUMNS], expected, atol=1e-5)


def test_version_1_run_resumes_predicts_and_evaluates_by_its_own_rule(tmp_path, settings):
    root, out = write_deep_images(tmp_path / "data", 30), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        clogcd.train(root, out=out, callbacks=[make_interrupting_callback(1)], **settings)
    description = json.loads((out / "config.json").read_text())
    description["preprocessing"] = {"version": 1, "resize": "stretched", "image_size": [IMAGE_SIDE] * 2}
    (out / "config.json").write_text(json.dumps(description))
    run, pixels = clogcd.train(root, out=out, **settings), []
    stored = pd.read_csv(out / "predictions.csv")
    for values in (read_values(root / path) for path in stored.path):
        pixels.append(values / 257 if values.max() == 65535 else (values - values.min()) / np.ptp(values) * 255)
    expected = run.load_models()[0](np.stack([np.round(pixels)] * 3, axis=-1))
    for table in (stored, run.predict([root / path for path in stored.path])):
        np.testing.assert_allclose(table[COLUMNS], expected, atol=2e-3)
    split = pd.read_csv(out / "split.csv")
    assert set(run.evaluate(root)["seen_in_training"]["images"]) == set(split.path[split.split != "test"])


def test_predict_lists_an_unsupported_file_and_reads_an_archive(tmp_path, run, scans):
    file = shutil.copy(scans / "a" / "p0x0x0_0.png", tmp_path)
    (tmp_path / "photo.heic").write_bytes(b"\0\0\0\x18ftypheic")
    np.savez(tmp_path / "toy.npz", test_images=[clogcd.read_image(file)])
    table = run.predict([tmp_path, tmp_path / "toy.npz"])
    assert list(table.path) == [file, f"{tmp_path}/toy.npz/test_0"] and table.p_a[0] == pytest.approx(table.p_a[1])
    assert "unsupported format (HEIC)" in table.attrs["unreadable"][f"{tmp_path}/photo.heic"]

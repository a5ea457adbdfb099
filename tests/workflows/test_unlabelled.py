import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import IMAGE_SIDE, format_flags, make_arrays, save_image
from PIL import Image

import clogcd
from clogcd.cli import main
from clogcd.config.schema import DataConfig
from clogcd.data.dataset import load_dataset
from clogcd.data.splits import EXCLUDED, UNSAMPLED
from clogcd.decomposition import features
from clogcd.presets import resolve_config
from clogcd.workflows import levels
from clogcd.workflows.unlabelled import load_unlabelled_images

EXTRA_IMAGES = make_arrays(4, seed=7)[0]


@pytest.fixture(scope="module")
def dataset(scans):
    return load_dataset(DataConfig(str(scans), image_size=(IMAGE_SIDE, IMAGE_SIDE)))


@pytest.fixture
def directory(tmp_path):
    for index, pixels in enumerate(EXTRA_IMAGES):
        save_image(tmp_path / "extra" / f"{index}.png", pixels)
    return tmp_path / "extra"


def assign_images(dataset):
    return np.array(["val", "test", EXCLUDED, UNSAMPLED, *["train"] * (len(dataset.rows) - 4)], object)


def load_pixels(directory, dataset, **settings):
    images = load_unlabelled_images(resolve_config(unlabelled=directory, **settings), dataset, assign_images(dataset))
    return images[np.arange(len(images))]


def test_load_unlabelled_images_omits_held_out_files_and_pixels(dataset, directory, caplog):
    paths = [dataset.root / path for path in dataset.rows.path]
    shutil.copy(paths[0], directory / "same-file.png")
    Image.open(paths[1]).save(directory / "same-pixels.bmp")
    for index, name in ((2, "excluded"), (3, "unsampled"), (4, "training")):
        shutil.copy(paths[index], directory / f"{name}.png")
    expected = [*EXTRA_IMAGES, *(np.asarray(Image.open(path)) for path in paths[3:5])]
    assert sorted(map(bytes, load_pixels(directory, dataset))) == sorted(each.tobytes() for each in expected)
    assert "omits 3 of 9 unlabelled images" in caplog.text


def test_load_unlabelled_images_rejects_unreadable_files_and_empty_directories(dataset, directory):
    (directory / "damaged.png").write_bytes(b"damaged")
    with pytest.raises(clogcd.InputError, match=r"damaged\.png"):
        load_pixels(directory, dataset)
    assert len(load_pixels(directory, dataset, skip_unreadable=True)) == 4
    (directory / "empty").mkdir()
    with pytest.raises(clogcd.InputError, match="directory with images"):
        load_pixels(directory / "empty", dataset)


def test_random_subclasses_use_no_unlabelled_images(dataset, directory):
    config = resolve_config(unlabelled=directory, method="oscillate-random")
    assert load_unlabelled_images(config, dataset, assign_images(dataset)) is None


def test_load_shared_levels_keys_the_cache_by_unlabelled_content(dataset, directory, monkeypatch):
    calls, (images, labels) = [], make_arrays(6)

    def fit_decomposer(*arguments):
        calls.append(arguments)
        return clogcd.ClassDecomposer(k=1, features="precomputed").fit(images, labels)

    def count_fits(directory):
        config = resolve_config(unlabelled=directory, features="autoencoder")
        unlabelled = load_unlabelled_images(config, dataset, assign_images(dataset))
        levels.load_shared_levels(config, images, labels, None, ["digest"], unlabelled)
        return len(calls)

    monkeypatch.setattr(levels, "fit_decomposer", fit_decomposer)
    assert (count_fits(None), count_fits(directory)) == (1, 2)
    moved = directory.rename(directory.with_name("moved"))
    (moved / "0.png").rename(moved / "9.png")
    assert count_fits(moved) == 2
    save_image(moved / "9.png", EXTRA_IMAGES[0] // 2)
    assert count_fits(moved) == 3


def test_command_trains_the_autoencoder_on_unlabelled_images(scans, quick_settings, directory, tmp_path, monkeypatch):
    input_counts, out = [], tmp_path / "run"
    monkeypatch.setattr(features, "train_autoencoder", lambda model, inputs, *_: input_counts.append(len(inputs)))
    shutil.copytree(scans, directory / "copies")
    settings = quick_settings | {"dataset": scans, "out": out, "method": "deg", "epochs": 1}
    assert not main(["train", *format_flags(settings | {"unlabelled": directory})])
    training_count = (pd.read_csv(out / "split.csv").split == "train").sum()
    assert input_counts == [2 * training_count + len(EXTRA_IMAGES)]
    moved = directory.rename(tmp_path / "moved")
    assert clogcd.train(unlabelled=moved, **settings).path == out and len(input_counts) == 1
    (moved / "0.png").unlink()
    with pytest.raises(clogcd.InputError, match="unlabelled: "):
        clogcd.train(unlabelled=moved, **settings)
    with pytest.raises(clogcd.InputError, match="does not use"):
        clogcd.train(unlabelled=moved, features="backbone", **settings)

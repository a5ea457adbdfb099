import numpy as np
import pytest

from clogcd import InputError
from clogcd.data.dataset import load_dataset
from clogcd.presets import resolve_config


def make_arrays(shape=(32, 32)):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 12), ("val", 4), ("test", 4)):
        arrays[f"{split}_images"] = rng.integers(0, 256, (count, *shape), np.uint8)
        arrays[f"{split}_labels"] = np.arange(count)[:, None] % 2
    return arrays


def load_archive(file):
    return load_dataset(resolve_config(dataset=file, image_size=32).data)


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3)])
def test_load_dataset_reads_an_archive_with_its_split(tmp_path, shape):
    np.savez_compressed(tmp_path / "toy.npz", **(arrays := make_arrays(shape)))
    dataset = load_archive(tmp_path / "toy.npz")
    assert dataset.rows.group.nunique() == 20 and not dataset.grouping.ambiguous
    for split in ("train", "val", "test"):
        indices, images = np.flatnonzero(dataset.rows.split == split), arrays[f"{split}_images"]
        assert dataset.targets[indices].tolist() == arrays[f"{split}_labels"].ravel().tolist()
        assert (dataset.pixels[indices] == images.reshape(len(images), 32, 32, -1)).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (make_arrays((8, 8, 8)), "Volumes are not supported"),
        (make_arrays() | {"train_labels": np.ones((12, 14), int)}, "14 columns and is multi-label"),
        (make_arrays() | {"val_labels": np.zeros(3)}, "there are 4 images"),
        (make_arrays() | {"val_labels": np.zeros(4, object)}, "Object arrays cannot be loaded"),
        ({"train_images": np.zeros((2, 8, 8))}, "has no array train_labels"),
        ({"weights": np.zeros(3)}, "expected MedMNIST's arrays.*it has weights"),
    ],
)
def test_load_dataset_rejects_an_invalid_archive(tmp_path, arrays, message):
    np.savez(tmp_path / "toy.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_archive(tmp_path / "toy.npz")


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:5000] + bytes(9) + data[5009:]])
def test_load_dataset_rejects_a_damaged_archive(tmp_path, damage):
    np.savez(file := tmp_path / "toy.npz", **make_arrays())
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"(?s)toy.npz.*damaged"):
        load_archive(file)

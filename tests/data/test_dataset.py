import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_image, save_image, write_class_directories

from clogcd import InputError
from clogcd.data import preprocessing
from clogcd.data.audit import audit_dataset
from clogcd.data.copies import detector
from clogcd.data.dataset import load_dataset
from clogcd.presets import resolve_config
from clogcd.utils.io import read_csv, write_csv


@pytest.fixture
def root(tmp_path):
    return write_class_directories(tmp_path / "data", {"a": 4, "b": 4})


def load_test_dataset(root, **settings):
    return load_dataset(resolve_config(dataset=root, image_size=32, **settings).data)


def test_load_dataset_decodes_each_image_once_until_it_changes(root, monkeypatch):
    decoded, decode_image = [], preprocessing.decode_image
    monkeypatch.setattr(preprocessing, "decode_image", lambda path, _: decoded.append(path.name) or decode_image(path))
    first = load_test_dataset(root)
    save_image(root / "a" / "p0x0x0_0.png", np.full((5, 5), 77, np.uint8))
    second = load_test_dataset(root)
    assert len(decoded) == 9 and decoded[-1] == "p0x0x0_0.png"
    assert (second.pixels[np.array([0])] == 77).all() and first.fingerprint != second.fingerprint
    np.testing.assert_array_equal(first.pixels[np.arange(1, 8)], second.pixels[np.arange(1, 8)])


def test_load_dataset_rebuilds_a_truncated_cache_and_fingerprints_a_copy_equally(root, tmp_path):
    first = load_test_dataset(root)
    pixels = first.pixels[np.arange(8)]
    Path(first.pixels.entries[0].shard).write_bytes(b"cut")
    np.testing.assert_array_equal(load_test_dataset(root).pixels[np.arange(8)], pixels)
    assert load_test_dataset(shutil.copytree(root, tmp_path / "copy")).fingerprint == first.fingerprint


def test_load_dataset_lists_or_records_every_unreadable_file(root):
    (root / "a" / "one.png").write_bytes(b"")
    (root / "b" / "two.jpg").write_bytes(b"text")
    with pytest.raises(InputError, match=r"(?s)a/one.png.*b/two.jpg.*skip_unreadable=True"):
        load_test_dataset(root)
    dataset = load_test_dataset(root, skip_unreadable=True)
    assert len(dataset.rows) == 8 and set(dataset.unreadable) == {"a/one.png", "b/two.jpg"}


def test_load_dataset_groups_patients_and_duplicates_transitively(root):
    shutil.copy(root / "a" / "p0x0x0_0.png", root / "b" / "p0x1x1_9.png")
    assert list(load_test_dataset(root, patient_pattern=r"/(\w+)_").rows.group) == [0, 0, 2, 2, 4, 4, 0, 0, 0]
    with pytest.raises(InputError, match="finds no patient in 5 paths"):
        load_test_dataset(root, patient_pattern="p0x0x.")


def test_load_dataset_reads_a_label_table_in_the_root(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(4):
        save_image(tmp_path / f"{number}.png", make_image(rng))
    table = tmp_path / "labels.csv"
    table.write_text("path,label,patient\n0.png,a,MR1\n1.png,a,MR1B\n2.png,b,mr1\n3.png,b,MR01\n")
    assert list(load_test_dataset(tmp_path).rows.group) == [0, 0, 0, 0]
    assert list(load_test_dataset(tmp_path, merge_patient_suffix=False).rows.group) == [0, 1, 0, 3]
    table.write_text("path,label,patient\n0.png,a,1\n9.png,a,x\n")
    with pytest.raises(InputError, match=r"9.png: no such file \(row 3\)"):
        load_test_dataset(tmp_path)


def test_load_dataset_finds_a_nested_table_and_keeps_the_split_directories(tmp_path):
    for number, split_name in enumerate(("Train", "test")):
        save_image(tmp_path / "export" / split_name / "1.png", make_image(np.random.default_rng(number)))
    (tmp_path / "export" / "labels.csv").write_text("path,label,case\nTrain/1.png,a,c1\ntest/1.png,b,c1\n")
    dataset = load_test_dataset(tmp_path)
    assert list(dataset.rows.split) == ["test", "train"] and audit_dataset(dataset)["leaks"]["patients"] == ["c1"]
    assert not load_test_dataset(tmp_path, ignore_split=True).rows.split.any()


def test_load_dataset_escapes_non_utf_8_paths_to_round_trip_through_csv(root, tmp_path):
    (root / "a" / "p0x0x0_0.png").rename(root / "a" / os.fsdecode(b"M\xfcller.png"))
    rows = load_test_dataset(root).rows[["path"]]
    write_csv(tmp_path / "split.csv", rows)
    assert len(rows) == 8 and list(read_csv(tmp_path / "split.csv").path) == list(rows.path)


def test_load_dataset_searches_for_copies_once_and_rebuilds_a_damaged_result(root, tmp_path, monkeypatch):
    shutil.copy(root / "a" / "p0x0x0_0.png", root / "b" / "z.png")
    searches, find_copies = [], detector.find_copies
    monkeypatch.setattr(detector, "find_copies", lambda *arguments: searches.append(1) or find_copies(*arguments))
    results = [load_test_dataset(root, cache_dir=tmp_path / "cache").copy_pairs for _ in range(2)]
    assert results == [[(0, 8, "exact")]] * 2 and len(searches) == 1
    next((tmp_path / "cache" / "copies").iterdir()).write_text("")
    assert load_test_dataset(root, cache_dir=tmp_path / "cache").copy_pairs == results[0]

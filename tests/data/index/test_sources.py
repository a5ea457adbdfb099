import pytest
from helpers import write_class_directories

from clogcd import InputError
from clogcd.data.dataset import load_dataset
from clogcd.presets import resolve_config


def test_load_dataset_takes_labels_from_the_table_beside_unsorted_images(tmp_path):
    write_class_directories(tmp_path, {"images": 4})
    lines = [f"{file.stem},{'ab'[index % 2]}" for index, file in enumerate(tmp_path.rglob("*.png"))]
    (tmp_path / "metadata.csv").write_text("\n".join(["image_id,finding", *lines]))
    dataset = load_dataset(resolve_config(dataset=tmp_path, label_column="finding", image_size=32).data)
    assert sorted(dataset.rows.label) == ["a", "a", "b", "b"]


def test_load_dataset_caps_the_list_of_missing_files(tmp_path):
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"x{number},a\n" for number in range(30)))
    with pytest.raises(InputError, match=r"x9: no such file \(row 11\)\n  - and 20 more.*\n.*`data_dir`"):
        load_dataset(resolve_config(dataset=tmp_path / "t.csv").data)

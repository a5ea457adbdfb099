import pytest

from clogcd import InputError
from clogcd.data.index.directories import index_directory
from clogcd.utils.text import sort_class_names


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"x")
    return root


def test_index_directory_finds_nested_classes_without_masks_or_ignored_files(tmp_path):
    images = ["top/2/deep/er/é (1).JPG", "top/10/x.tif", "top/10/only_mask.png"]
    masks = ["top/10/x_mask.png", "top/10/x_mask_1.png", "top/2/masks/y.png"]
    ignored_files = [
        "__MACOSX/top/2/a.png",
        "top/2/._a.png",
        "top/.ipynb_checkpoints/a.png",
        "top/2/Thumbs.db",
        "top/n.txt",
    ]
    dataset_index = index_directory(create_files(tmp_path, *images, *masks, *ignored_files))
    assert set(dataset_index.rows.path) == set(images)
    assert sort_class_names(dataset_index.rows.label) == ["2", "10"]
    assert dataset_index.ignored_counts == {"masks": 3, "files that are not images": 1}


def test_index_directory_reads_split_directories_in_any_spelling(tmp_path):
    rows = index_directory(
        create_files(tmp_path, "Training/a/1.png", "Training/b/2.png", "valid/a/3.png", "TEST/b/4.png")
    ).rows
    assert dict(zip(rows.path.str[-5], rows.split + rows.label, strict=True)) == {
        "1": "traina", "2": "trainb", "3": "vala", "4": "testb",
    }  # fmt: skip


def test_index_directory_finds_dicom_without_a_suffix_and_skips_a_symlink_cycle(tmp_path):
    create_files(tmp_path, "a/1.png", "b/README")
    (tmp_path / "b" / "1.2.840.5").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list(index_directory(tmp_path).rows.path) == ["a/1.png", "b/1.2.840.5"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a/1.png", "b/2.png", "empty/notes.txt"], "class 'empty' .* no images"),
        (["1.png"], "no class directories"),
        (["notes.txt"], "no images"),
        (["train/Cyst/1.png", "test/cyst/2.png"], "letter case"),
        (["train/a/1.png", "extra/a/2.png"], "'extra'"),
    ],
)
def test_index_directory_rejects_invalid_layouts(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        index_directory(create_files(tmp_path, *paths))

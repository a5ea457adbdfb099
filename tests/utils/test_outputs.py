import shutil

import pytest

from clogcd.utils.errors import InputError
from clogcd.utils.outputs import CHECKSUM_FILE, OutputDirectory


def write_outputs(directory, **contents):
    with OutputDirectory(directory, "predict").stage_files() as staging_directory:
        for name, text in contents.items():
            (staging_directory / name).write_text(text)


def test_stage_files_replaces_own_output_after_move(tmp_path):
    write_outputs(tmp_path / "old", a="first")
    moved = shutil.move(tmp_path / "old", tmp_path / "new")
    write_outputs(moved, a="second")
    assert (moved / "a").read_text() == "second"
    assert {path.name for path in moved.iterdir()} == {"a", CHECKSUM_FILE}


@pytest.mark.parametrize("has_checksums", [True, False])
def test_stage_files_replaces_nothing_if_one_file_was_edited(tmp_path, has_checksums):
    write_outputs(tmp_path, a="first", b="first")
    (tmp_path / "b").write_text("First")
    if not has_checksums:
        (tmp_path / CHECKSUM_FILE).unlink()
    with pytest.raises(InputError, match="Nothing was replaced"):
        write_outputs(tmp_path, a="second", b="second")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["first", "First"]


def test_stage_files_adopts_empty_and_identical_files(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").write_text("first")
    write_outputs(tmp_path, a="first", b="first")
    write_outputs(tmp_path, a="second", b="second")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["second", "second"]


def test_check_replaceable_rejects_links_directories_and_file_as_parent(tmp_path):
    write_outputs(tmp_path, a="first")
    (tmp_path / "link").symlink_to("a")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "directory").mkdir()
    for name in ("link", "dangling", "directory"):
        with pytest.raises(InputError, match="not a regular file"):
            OutputDirectory(tmp_path, "predict").check_replaceable([name])
    with pytest.raises(InputError, match="not a writable directory"):
        OutputDirectory(tmp_path / "a" / "below", "predict").check_replaceable([])

import shutil

import pytest
from helpers import build_trainer, make_interrupting_callback

import clogcd
from clogcd.training.checkpoint_files import remove_checkpoint_files

SETTINGS = {"method": "baseline", "epochs": 3}


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    (directory / "notes.txt").write_text("the user's")
    with pytest.raises(KeyboardInterrupt):
        build_trainer(directory, **SETTINGS).train([make_interrupting_callback(1)])
    return directory


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("state.json", lambda _: b""),
        ("state.json", lambda _: b"{}"),
        ("state.json", lambda data: data.replace(b'"val_loss"', b'"other"')),
        ("state.json", lambda data: data.replace(b'"stage_best": 1', b'"stage_best": 7')),
        ("weights-1.npz", lambda data: data[: len(data) // 2]),
        ("weights-1.npz", lambda data: data[:900] + bytes(400) + data[1300:]),
        ("optimizer-1.npz", lambda _: b""),
    ],
)
def test_trainer_names_a_damaged_checkpoint_file(interrupted, tmp_path, name, damage):
    file = shutil.copytree(interrupted, tmp_path / "copy") / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(clogcd.InputError, match=name):
        build_trainer(file.parent, **SETTINGS).train()


def test_remove_checkpoint_files_keeps_other_files(interrupted, tmp_path):
    remove_checkpoint_files(directory := shutil.copytree(interrupted, tmp_path / "copy"))
    assert [file.name for file in directory.iterdir()] == ["notes.txt"]

"""Run directories of format 1. Commit fe7f3f5 made both fixtures with `SETTINGS`; one was stopped after epoch 3."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import make_interrupting_callback
from PIL import Image, ImageOps

import clogcd
from clogcd.config.schema import MACHINE_SETTINGS, get_options
from clogcd.presets import resolve_config
from clogcd.presets.layers import PLAIN_FINE_TUNING
from clogcd.workflows.migrations import ADDED_SETTINGS, GROUPING_SETTINGS
from clogcd.workflows.run_directory import adopt_stored_defaults

SETTINGS = {
    "net": "backbone.keras",
    "image_size": 16,
    "k": 2,
    "iterations": 2,
    "epochs": 2,
    "batch_size": 4,
    "autoencoder_epochs": 1,
    "min_subclass_size": 2,
    "learning_rate": 0.05,
    "precision": "float32",
}
COLUMNS = ["p_a", "p_b", "p_c"]


@pytest.fixture(autouse=True)
def enter_fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format_1", tmp_path / "copy"))


def test_finished_run_repeats_its_predictions_unchanged():
    before = {path: path.read_bytes() for path in Path("finished").rglob("*.*")}
    run, expected = clogcd.train("scans", out="finished", **SETTINGS), pd.read_csv("finished/predictions.csv")
    np.testing.assert_allclose(run.predict("scans/" + expected.path)[COLUMNS], expected[COLUMNS], atol=1e-4)
    assert "no patient" not in run.config["notes"]["split"] and "may cross it" in run.config["notes"]["split"]
    assert {path: path.read_bytes() for path in before} == before


def test_finished_run_opens_beside_an_unsupported_file_but_not_a_damaged_image():
    Path("scans/a/photo.heic").write_bytes(b"\0\0\0\x18ftypheic")
    assert clogcd.train("scans", out="finished", **SETTINGS).metrics == clogcd.Run("finished").metrics
    Path("scans/a/3.jpg").write_bytes(b"")
    with pytest.raises(clogcd.InputError, match="the data has changed"):
        clogcd.train("scans", out="finished", **SETTINGS)


def test_finished_run_recognizes_copies_by_its_thumbnails():
    for label, trained, tested in (("a", "a/3.jpg", "a/7.jpg"), ("b", "b/21.jpg", "b/33.jpg")):
        Path("external", label).mkdir(parents=True)
        ImageOps.mirror(Image.open(f"scans/{trained}")).save(f"external/{label}/copy.png")
        shutil.copy(f"scans/{tested}", f"external/{label}/new.jpg")
    seen = clogcd.Run("finished").evaluate("external")["seen_in_training"]
    assert seen == {"images": ["a/copy.png", "b/copy.png"], "patients": None}


def test_interrupted_run_resumes_on_its_stored_split_and_states_its_leaks():
    with pytest.raises(clogcd.InputError, match="seed: 0 there, 1 now"):
        clogcd.train("scans", out="interrupted", seed=1, **SETTINGS)
    last_epoch = len(json.loads(Path("interrupted/checkpoints/state.json").read_text())["history"]) - 1
    stored = [np.load(f"interrupted/checkpoints/{kind}-{last_epoch}.npz") for kind in ("weights", "optimizer")]
    stored_values, restored_values = [value for arrays in stored for value in arrays.values()], []

    def record_variables(logs):
        restored_values.extend(
            each.numpy() for each in (*recorder.model.variables, *recorder.model.optimizer.variables)
        )

    recorder = keras.callbacks.LambdaCallback(on_train_begin=record_variables)
    run = clogcd.train("scans", out="interrupted", callbacks=[recorder], **SETTINGS)
    assert all(map(np.array_equal, restored_values, stored_values, strict=True))
    actual, expected = (pd.read_csv(f"{name}/predictions.csv") for name in ("interrupted", "finished"))
    assert list(actual.path) == list(expected.path)
    np.testing.assert_allclose(actual[COLUMNS], expected[COLUMNS], atol=0.03)  # the remaining augmentations differ
    split = pd.read_csv("interrupted/split.csv")
    patients = split.group.str.rstrip("B")
    leaked_count = patients[split.split == "test"].isin(patients[split.split == "train"]).sum()
    assert f"{leaked_count} of 10 test images are linked" in run.config["notes"]["split"]
    assert run.metrics["unseen"]["images"] == 10 - leaked_count < 10
    assert clogcd.train("scans", out="interrupted", **SETTINGS).metrics == run.metrics


def test_every_setting_is_in_format_1_or_has_a_value_for_earlier_runs():
    stored = json.loads(Path("finished/config.json").read_text())["settings"]
    assert get_options().keys() - stored.keys() - set(MACHINE_SETTINGS) == ADDED_SETTINGS.keys()


def test_stored_run_resumes_after_a_setting_is_added(scans, quick_settings, run):
    with pytest.raises(KeyboardInterrupt):
        clogcd.train(scans, callbacks=[make_interrupting_callback(1)], **quick_settings)
    (directory,) = Path("runs").iterdir()
    description = json.loads((directory / "config.json").read_text())
    del description["settings"]["warp_share"], description["identity"]["warp_share"]
    (directory / "config.json").write_text(json.dumps(description))
    directory = directory.rename(f"{str(directory)[:-6]}000000")  # the name ends in a hash of the settings
    resumed = clogcd.train(scans, **quick_settings)
    assert list(Path("runs").iterdir()) == [resumed.path] == [directory]
    assert (directory / "predictions.csv").read_text() == (run.path / "predictions.csv").read_text()


def test_stored_run_resumes_with_its_own_defaults_after_they_change(scans, quick_settings, run, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        clogcd.train(scans, out="run", callbacks=[make_interrupting_callback(1)], **quick_settings)
    monkeypatch.setitem(PLAIN_FINE_TUNING, "momentum", 0.5)
    assert resolve_config(**quick_settings).optimizer.momentum == 0.5
    with pytest.raises(clogcd.InputError, match=r"momentum: 0\.9 there, 0\.5 now"):
        clogcd.train(scans, out="run", momentum=0.5, **quick_settings)
    clogcd.train(scans, out="run", **quick_settings)
    assert Path("run/predictions.csv").read_text() == (run.path / "predictions.csv").read_text()


def test_format_1_run_keeps_its_overrides_and_result_after_a_layer_changes(monkeypatch):
    before = clogcd.Run("finished")
    monkeypatch.setitem(PLAIN_FINE_TUNING, "label_smoothing", 0.2)
    after = clogcd.train("scans", out="finished", **SETTINGS)
    assert (after.config, after.metrics) == (before.config, before.metrics)
    assert {"k", "learning_rate"} < set(after.config["overrides"]) <= {*SETTINGS, *GROUPING_SETTINGS}


@pytest.mark.parametrize(
    ("change", "message"), [({"decay_every": 10}, "rate_schedule"), ({"learning_rate": None}, "learning_rate")]
)
def test_stored_run_is_not_returned_for_options_that_imply_other_settings(change, message):
    with pytest.raises(clogcd.InputError, match=f"different settings(?s:.*){message}"):
        clogcd.train("scans", out="finished", **SETTINGS | change)


def test_stored_settings_do_not_replace_those_of_a_named_dataset():
    config = resolve_config(dataset="crc", data_dir="scans", **SETTINGS)
    assert adopt_stored_defaults(config, Path("finished")).augmentation.augmentation == "dihedral"

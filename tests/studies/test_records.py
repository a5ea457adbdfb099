import json
from pathlib import Path

import pytest

from clogcd.presets import resolve_config
from clogcd.studies.records import RECORD_VERSION, format_record, migrate_record, read_records, write_record
from clogcd.utils.errors import InputError
from clogcd.utils.io import read_json, write_json
from clogcd.workflows.migrations import ADDED_SETTINGS

ROOT = Path(__file__).parents[2]
FORMAT_1_RUN = ROOT / "tests" / "fixtures" / "format_1" / "finished"
FORMAT_1_DEFAULTS = read_json(ROOT / "clogcd" / "workflows" / "format_1_defaults.json")[0]["settings"]


def make_version_1_record(training_image_count=1000, **settings):
    """Returns a brain record as release 0.1.0 wrote it: with all of that release's settings, and no overrides."""
    return {
        "record_version": 1,
        "settings": {name: value for name, value in FORMAT_1_DEFAULTS.items() if name not in ADDED_SETTINGS} | settings,
        "data": {"name": "brain", "fingerprint": "0", "images": 9, "patients": 3, "partial": False},
        "classes": ["a"],
        "hardware": {"device": "CPU", "is_gpu": False, "precision": "float32"},
        "versions": {"clogcd": "0.1.0"},
        "metrics": read_json(FORMAT_1_RUN / "metrics.json")
        | {"counts": {"a": {"train": training_image_count, "val": 9, "test": 9}}},
    }


def test_read_records_migrates_version_1(tmp_path):
    stored = make_version_1_record(method="asg", step=1, image_size=[64, 64])
    write_json(tmp_path / "a.json", stored)
    (record,) = read_records(tmp_path)
    assert record["record_version"] == RECORD_VERSION
    assert sorted(record["overrides"]) == ["image_size", "method"]
    assert record["settings"].keys() == resolve_config().identity.keys()
    assert record["settings"].items() >= (stored["settings"] | {"infer_groups": False}).items()
    assert all(record[key] == stored[key] for key in ("data", "classes", "hardware", "versions", "metrics"))
    assert migrate_record(record) == record


@pytest.mark.parametrize(
    ("training_image_count", "settings", "is_override"),
    [
        (1000, {"total_epochs": 26}, False),
        (1000, {"total_epochs": 25}, True),
        (1000, {"total_epochs": 20, "image_budget": 20_000}, False),
        (2000, {"total_epochs": 13}, False),
        # The study's other runs have fewer stages, and their conditions must equal this one's.
        (2000, {"total_epochs": 17, "step": 1, "iterations": 4}, True),
    ],
)
def test_total_epochs_is_no_override_if_it_restates_the_image_budget(training_image_count, settings, is_override):
    record = migrate_record(make_version_1_record(training_image_count, **settings))
    assert ("total_epochs" in record["overrides"]) == is_override


def test_write_record_round_trips_a_format_1_run(tmp_path):
    write_record(FORMAT_1_RUN, tmp_path)
    (record,) = read_records(tmp_path)
    assert [record] == read_records(FORMAT_1_RUN)
    assert record["overrides"] and set(record["overrides"]) <= record["settings"].keys()
    assert "dataset" not in record["settings"] and "per_class" not in record["metrics"]["test"]


def test_read_records_skips_duplicates_and_other_json_files(tmp_path):
    write_json(tmp_path / "a.json", make_version_1_record())
    write_json(tmp_path / "b.json", migrate_record(make_version_1_record()))
    write_json(tmp_path / "comparison.json", {"metric": "accuracy"})
    assert len(read_records(tmp_path)) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{", "is damaged"),
        ('{"record_version": 2}', "has no key 'settings'"),
        (json.dumps({"record_version": RECORD_VERSION + 1}), "from a newer clogcd"),
    ],
)
def test_read_records_rejects_unreadable_records(text, expected, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=expected):
        read_records(tmp_path)


@pytest.mark.parametrize("damage", [lambda _: [], lambda _: {}, lambda record: record | {"metrics": {}}])
def test_read_records_names_record_with_wrong_shape(damage, tmp_path):
    write_json(tmp_path / "brain-resnet50-asg-seed0-0ef1c7.json", damage(make_version_1_record()))
    with pytest.raises(InputError, match=r"0ef1c7\.json is damaged"):
        read_records(tmp_path)


def test_write_record_keeps_edited_record(tmp_path):
    write_record(FORMAT_1_RUN, tmp_path)
    file = tmp_path / "finished.json"
    file.write_text(edited := file.read_text().replace("AMD EPYC", "the laptop"))
    with pytest.raises(InputError, match="has changed"):
        write_record(FORMAT_1_RUN, tmp_path)
    assert file.read_text() == edited


def test_committed_records_store_their_overrides():
    files = list((ROOT / "experiments" / "records").glob("*.json"))
    assert files
    for file in files:
        stored = read_json(file)
        assert stored["record_version"] >= 2 and set(stored["overrides"]) <= stored["settings"].keys()
        assert file.read_text(encoding="utf-8") == format_record(stored)

import json
import re
import shutil
from dataclasses import field, make_dataclass
from pathlib import Path

import pandas as pd
import pool_comparisons
import pytest
from helpers import format_flags, write_class_directories
from paper.command import main
from paper.reproduce import parse_data_directories
from paper.results_page import TABLE_BLOCK
from paper.tables import BEST_ITERATION_HEADING, compute_iteration_interval

from clogcd.config.schema import SECTIONS, Option, get_options
from clogcd.presets.resolution import find_overrides, resolve_config
from clogcd.studies.records import make_record
from clogcd.studies.runner import StudyOutcome
from clogcd.utils.errors import InputError
from clogcd.utils.io import read_json, write_json

ROOT = Path(__file__).parents[2]
COMMITTED_RECORDS = ROOT / "experiments" / "records"
STORED_RUN = ROOT / "tests" / "fixtures" / "format_1" / "finished"
RESULTS_PAGE = ROOT / "docs" / "results.md"


def write_run(directory, accuracy, partial=False, preset="paper", iteration_count=4, **settings):
    """Writes the two files of a finished knee run from which its record is made."""
    scores = {"accuracy": accuracy, "balanced_accuracy": 0.4, "precision": 0.5, "recall": 0.5, "paper_f1": 0.5}
    scores |= {"f1": 0.5, "auc": None}
    metrics = read_json(STORED_RUN / "metrics.json") | {
        "test": scores | {"images": 10, "confusion_matrix": [[1, 2], [3, 4]], "intervals": {"accuracy": [0.1, 0.9]}},
        "calibration": {"shift": [0, 0]},
        "steps": 123,
        "counts": {"a": {"train": 400, "val": 90, "test": 90}, "b": {"train": 600, "val": 90, "test": 90}},
        "iterations": [
            scores | {"iteration": index + 1, "accuracy": 0.6 + index / 10} for index in range(iteration_count)
        ],
    }
    config = resolve_config(dataset="knee", preset=preset, **{"net": "resnet50"} | settings)
    description = read_json(STORED_RUN / "config.json") | {
        "format_version": 2,
        "settings": config.to_json(),
        "identity": config.identity,
        "overrides": find_overrides(config.identity, "knee"),
        "data": {"name": "knee", "fingerprint": str(partial), "images": 9, "patients": 0, "partial": partial},
        "classes": ["a", "b"],
        "hardware": {"device": "CPU", "precision": "float32"},
        "versions": {},
    }
    write_json(directory / "config.json", description)
    write_json(directory / "metrics.json", metrics)


def declare_setting(monkeypatch, section, name, default):
    """Changes the base default of the setting `name`, or adds the setting, as a later release would."""
    option = get_options(section).get(name, Option(default, float, "", False))._replace(default=default)
    fields = [(name, object, field(default=default, metadata={"option": option}))]
    monkeypatch.setitem(SECTIONS, section, make_dataclass("Section", fields, bases=(SECTIONS[section],), frozen=True))
    assert resolve_config(net="resnet50").identity[name] == default


def read_table(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def get_measured_rows(table, *columns):
    return table[table.ACC != ""][list(columns)].to_numpy().tolist()


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def rebuild_table(tmp_path, output_directory, monkeypatch):
    """Returns a function that builds one table, without its figures, from the runs in `tmp_path`."""
    monkeypatch.setattr("paper.reproduce.draw_figures", lambda *_: {})

    def rebuild(name, *flags):
        assert main(["--no-train", "--table", name, "--out", str(output_directory), *flags], tmp_path) == 0
        return read_table(output_directory / f"table-{name}.csv")

    return rebuild


@pytest.mark.parametrize(("table", "run_count"), [("2", 48), ("4", 24), ("5", 16), ("task-space", 16)])
def test_dry_run_needs_no_data(table, run_count, tmp_path, capsys):
    assert main(["--table", table, "--preset", "paper", "--dry-run", "--out", str(tmp_path)], tmp_path) == 0
    assert f"\n{run_count} runs\n" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_dry_run_estimates_the_time_from_records(tmp_path, output_directory, capsys):
    write_run(tmp_path / "run", 0.5, image_size=112)
    file = tmp_path / "run" / "metrics.json"
    write_json(file, read_json(file) | {"epochs": 10, "training_seconds": 100.0})  # 100 images/s, so 25 at 224 px
    flags = ["--table", "2", "--preset", "paper", "--datasets", "knee", "--augment", "--dry-run"]
    assert main([*flags, "--out", str(output_directory)], tmp_path) == 0
    output, epochs = capsys.readouterr().out, 50 * (1 + 5 + 5 + 81 + 41 + 21)
    assert f"{epochs:,} epochs in total" in output
    assert f"{epochs * 0.7 * 1650 / 25 / 3600:.1f} hours, one run at a time, on CPU." in output


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "Pass --data-dir NAME=DIRECTORY"),
        (["--datasets", "hip"], "--datasets must be among"),
        (["--page", "page.md"], "--page needs --no-train"),
        (["--no-train", "--image-size", "99"], "None of the 1 runs"),
    ],
)
def test_command_rejects_invalid_options(flags, expected, tmp_path, output_directory, capsys):
    write_run(tmp_path / "a", 0.7)
    assert main([*flags, "--out", str(output_directory)], tmp_path) == 2
    assert expected in capsys.readouterr().err


def test_parse_data_directories_accepts_names_and_parent_directories(tmp_path):
    for name in ("brain", "knee"):
        (tmp_path / name).mkdir()
    expected = {"knee": "other", "brain": str(tmp_path / "brain"), "mias": "data/mias"}
    assert parse_data_directories(["knee=other", str(tmp_path), "data/mias"]) == expected
    with pytest.raises(InputError, match="NAME=DIRECTORY"):
        parse_data_directories(["hip=other"])


def test_tables_show_published_scores_and_mark_different_conditions(tmp_path, output_directory):
    write_run(tmp_path / "a", 0.7)
    write_run(tmp_path / "b", 0.8, seed=1)
    write_run(tmp_path / "c", 0.1, epochs=1)
    write_run(tmp_path / "d", 0.2, partial=True)
    assert main(["--no-train", "--out", str(output_directory)], tmp_path) == 0
    columns = ("Data", "Method", "ACC", "ACC published", BEST_ITERATION_HEADING, "Steps", "Seeds", "Conditions")
    assert get_measured_rows(read_table(output_directory / "table-2.csv"), *columns) == [
        ["knee", "Δ=1", "75.00", "79.76", "90.00", "123", "2", "(1)"],
        ["knee", "Δ=1", "10.00", "79.76", "90.00", "123", "1", "(2)"],
        ["knee", "Δ=1", "20.00", "79.76", "90.00", "123", "1", "(3) partial data"],
    ]
    notes = "(1) preset paper; split by image.\n\n(2) preset paper; split by image; epochs=1."
    assert notes in (output_directory / "table-2.md").read_text(encoding="utf-8")
    assert read_table(output_directory / "table-3.csv")["PR published"].iloc[-3] == "91.19"
    assert read_table(output_directory / "table-task-space.csv")["Accuracy published (FFDM)"].iloc[7] == "0.515"
    for name in ("curves-knee-resnet50-augmented", "confusion-knee-resnet50-augmented", "schedules"):
        assert (output_directory / f"{name}.png").exists()


def test_defaults_table_excludes_runs_with_overrides(tmp_path, rebuild_table):
    write_run(tmp_path / "z", 0.7, preset="fast", split="image")  # read last, but the first seed
    write_run(tmp_path / "b", 0.8, preset="fast", split="image", seed=1, total_epochs=26)  # as `compare` passes it
    write_run(tmp_path / "c", 0.6, preset="fast")
    others = ({"image_size": 64}, {"total_epochs": 25}, {"augment": False}, {"partial": True}, {"preset": "paper"})
    for index, settings in enumerate(others):
        write_run(tmp_path / f"other{index}", 0.1, **{"preset": "fast"} | settings)
    assert rebuild_table("defaults").drop(columns="Network").iloc[:, 1:6].to_numpy().tolist() == [
        ["by image", "Δ=2", "75.00", "76.19", "70.0 (10.0 to 90.0); 80.0 (10.0 to 90.0)"],
        ["copies together", "Δ=2", "60.00", "", "60.0 (10.0 to 90.0)"],
    ]


def test_warp_share_separates_only_augmented_runs(tmp_path, rebuild_table):
    for augment in (True, False):
        write_run(tmp_path / f"default-{augment}", 0.7, augment=augment)
        write_run(tmp_path / f"other-{augment}", 0.8, augment=augment, warp_share=0.25, seed=1)
    rows = get_measured_rows(rebuild_table("2"), "Augmented", "ACC")
    assert sorted(rows) == [["no", "75.00"], ["yes", "70.00"], ["yes", "80.00"]]


@pytest.mark.parametrize(
    ("settings", "override", "expected"),
    [
        ({"split": "image"}, {"infer_groups": False}, [["75.00"]]),
        ({"split": "group"}, {"infer_groups": False}, [["70.00"], ["80.00"]]),
        ({}, {"score_iterations": False}, [["75.00"]]),
        ({"method": "asg"}, {"step": 2}, [["70.00"], ["80.00"]]),
    ],
)
def test_override_separates_runs_only_if_effective(settings, override, expected, tmp_path, rebuild_table):
    write_run(tmp_path / "a", 0.7, **settings)
    write_run(tmp_path / "b", 0.8, seed=1, **settings, **override)
    assert get_measured_rows(rebuild_table("2"), "ACC") == expected


def test_conditions_do_not_depend_on_the_stored_order_of_settings(tmp_path, rebuild_table):
    write_run(tmp_path / "a", 0.7, image_size=64, iterations=4)
    record = make_record(tmp_path / "a")
    write_json(tmp_path / "b.json", record | {"settings": dict(reversed(record["settings"].items())) | {"seed": 1}})
    assert get_measured_rows(rebuild_table("2"), "Seeds", "Conditions") == [["2", "(1)"]]


@pytest.mark.parametrize(("table", "count_column"), [("2", "Seeds"), ("defaults", "Runs")])
def test_runs_under_different_defaults_are_not_averaged(
    table, count_column, tmp_path, output_directory, rebuild_table, monkeypatch
):
    write_run(tmp_path / "a", 0.7, preset="fast")
    declare_setting(monkeypatch, "optimizer", "momentum", 0.95)
    write_run(tmp_path / "b", 0.8, preset="fast")
    write_run(tmp_path / "c", 0.9, preset="fast", seed=1)
    assert get_measured_rows(rebuild_table(table), "ACC", count_column) == [["70.00", "1"], ["85.00", "2"]]
    text = (output_directory / f"table-{table}.md").read_text(encoding="utf-8")
    assert re.findall(r"^(\(\d\)) preset fast; .*; (.*)\.$", text, re.MULTILINE) == [
        ("(1)", "default momentum=0.9"),
        ("(2)", "default momentum=0.95"),
    ]
    assert text.count("(1)") == text.count("(2)") == 2


@pytest.mark.parametrize(
    ("section", "name", "default"),
    [
        ("optimizer", "learning_rate", 0.02),
        ("curriculum", "iterations", 4),
        ("curriculum", "image_budget", 18_000),
        ("optimizer", "added_setting", 0.5),
        ("curriculum", "added_setting", 0.5),
    ],
)
def test_committed_tables_survive_changed_defaults_and_added_settings(section, name, default, tmp_path, monkeypatch):
    def build_tables(directory):
        assert main(["--no-train", "--out", str(directory)], COMMITTED_RECORDS) == 0
        return {file.name: file.read_bytes() for file in directory.iterdir()}

    monkeypatch.setattr("paper.reproduce.draw_figures", lambda *_: {})
    expected = build_tables(tmp_path / "before")
    assert len(read_table(tmp_path / "before" / "table-defaults.csv")) > 0
    declare_setting(monkeypatch, section, name, default)
    assert build_tables(tmp_path / "after") == expected


def test_page_keeps_its_prose_and_shows_only_measured_rows(tmp_path, output_directory, capsys):
    write_run(tmp_path / "a", 0.7)
    write_run(tmp_path / "b", 0.7, iteration_count=0, step=2)
    page = tmp_path / "page.md"
    command = ["--no-train", "--table", "4", "5", "--out", str(output_directory), "--page", str(page)]
    template = "Before\n<!-- table 4 -->\nstale\n<!-- end -->\nBetween\n<!-- table 5 -->\n<!-- end -->\n"
    page.write_text(template)
    assert main(command, tmp_path) == 0
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before\n") and "stale" not in text and text.count("| knee |") == 1
    assert "Not run: cxr, brain, 5 rows of knee, crc.\n<!-- end -->\nBetween" in text
    assert text.endswith("<!-- table 5 -->\nNot run: cxr, brain, knee, crc.\n<!-- end -->\n")
    page.write_text(unclosed := template.replace("<!-- end -->", "", 1))
    assert main(command, tmp_path) == 2 and "of its own" in capsys.readouterr().err
    assert page.read_text() == unclosed


def test_results_page_matches_the_committed_records(tmp_path):
    page = shutil.copy(RESULTS_PAGE, tmp_path / "results.md")
    commands = re.findall(r"make_tables.py (.*) --page docs/results.md", page.read_text(encoding="utf-8"))
    page.write_text(TABLE_BLOCK.sub(r"\g<start>\g<end>", page.read_text(encoding="utf-8")), encoding="utf-8")
    for command in commands:
        assert main([*command.split(), "--out", str(tmp_path), "--page", str(page)], COMMITTED_RECORDS) == 0
    assert pool_comparisons.main([str(COMMITTED_RECORDS / "tenth"), "--page", str(page)]) == 0
    assert page.read_bytes() == RESULTS_PAGE.read_bytes()


def test_iteration_interval_is_the_t_interval():
    iterations = [{"accuracy": value} for value in (0.6, 0.7, 0.8, 0.9)]
    margin = 3.1824 * 0.06455
    assert compute_iteration_interval(iterations) == pytest.approx([0.75 - margin, 0.75 + margin], abs=1e-4)


def test_command_trains_missing_runs_whose_records_give_the_same_table(quick_settings, tmp_path):
    data = write_class_directories(tmp_path / "x", {"0Normal": 20, "2Mild": 20})
    common = ["--table", "5", "--net", quick_settings["net"]]
    training = ["--data-dir", f"knee={data}", "--keep-records", str(tmp_path / "records"), "--shard", "2/3"]
    assert main([*common, *training, *format_flags(quick_settings), "--out", str(tmp_path / "a")], tmp_path) == 0
    selection = ["--no-train", "--epochs", "2", "--k", "2", "--iterations", "2"]
    assert main([*common, *selection, "--out", str(tmp_path / "b")], tmp_path / "records") == 0
    table = read_table(tmp_path / "a" / "table-5.csv")
    assert table.equals(read_table(tmp_path / "b" / "table-5.csv"))
    rows = get_measured_rows(table, "Data", "Method", "Steps", "Conditions")
    assert rows == [["knee", "Δ=1", "36", "(1) partial data"]]


def test_failed_runs_are_marked_in_the_table(quick_settings, tmp_path, output_directory, monkeypatch, capsys):
    data = write_class_directories(tmp_path / "x", {"0Normal": 20, "2Mild": 20})
    monkeypatch.setattr("paper.reproduce.run_study", lambda jobs, _: {jobs[-1].directory.name: "out of memory"})
    flags = ["--table", "5", "--data-dir", f"knee={data}", "--seeds", "2", *format_flags(quick_settings)]
    assert main([*flags, "--out", str(output_directory)], tmp_path) == 1
    assert "failed: out of memory" in capsys.readouterr().err
    table = read_table(output_directory / "table-5.csv")
    assert table[table.Conditions == "failed"][["Data", "Method"]].to_numpy().tolist() == [["knee", "Δ=1"]]


def test_no_train_finds_the_runs_of_a_study_with_the_same_epochs(
    tmp_path, output_directory, rebuild_table, monkeypatch
):
    jobs = []
    monkeypatch.setattr("paper.reproduce.list_jobs", lambda listed, _: jobs.extend(listed) or StudyOutcome([], ""))
    flags = ["--table", "2", "--epochs", "2", "--datasets", "knee", "--dry-run"]
    assert main([*flags, "--out", str(output_directory)], tmp_path) == 0
    for index, job in enumerate(jobs):
        write_run(tmp_path / str(index), 0.5, **job.config.identity)
    write_run(tmp_path / "other-budget", 0.1, preset="fast", total_epochs=39, final_share=0)
    table = rebuild_table("2", "--epochs", "2")
    assert (table.ACC != "").sum() == len(jobs) == 12
    declare_setting(monkeypatch, "curriculum", "iterations", 4)
    assert rebuild_table("2", "--epochs", "2").equals(table)


@pytest.mark.parametrize("name", ["table-2.csv", "confusion-knee-resnet50-augmented.png"])
@pytest.mark.parametrize("arguments", [["--no-train"], ["--datasets", "knee"]])
def test_make_tables_keeps_users_file_in_output_directory(tmp_path, capsys, name, arguments):
    write_run(tmp_path / "runs" / "knee", 0.5)
    (tmp_path / name).write_text("mine")
    command = ["--table", "2", "--runs", str(tmp_path / "runs"), "--out", str(tmp_path), *arguments]
    assert main(command, COMMITTED_RECORDS) == 2
    assert f"{name} already exists" in capsys.readouterr().err and (tmp_path / name).read_text() == "mine"


def test_defaults_table_names_the_folds_of_a_run(tmp_path):
    record = json.loads((COMMITTED_RECORDS / "brain-dinov2-small-8-group-seed0.json").read_text())
    record["settings"] |= {"folds": "table", "merge_patient_suffix": False}
    record["overrides"] += ["folds", "merge_patient_suffix"]
    (tmp_path / "brain-seed0.json").write_text(json.dumps(record))
    assert main(["--no-train", "--table", "defaults", "--out", str(tmp_path / "out")], tmp_path) == 0
    assert "by patient, official folds" in (tmp_path / "out" / "table-defaults.csv").read_text()

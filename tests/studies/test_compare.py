import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from helpers import format_flags
from sklearn.metrics import confusion_matrix

from clogcd import Run
from clogcd.cli import main
from clogcd.curriculum.method import create_method
from clogcd.data.splits import EXCLUSION_REASONS, UNSAMPLED
from clogcd.studies import launchers
from clogcd.studies.runner import StudyOutcome
from clogcd.utils.outputs import CHECKSUM_FILE


@pytest.fixture(scope="module")
def command(scans, quick_settings):
    return ["compare", "--dataset", str(scans), "--methods", "oscillate", "--seeds", "1", *format_flags(quick_settings)]


@pytest.fixture(scope="module")
def study(command, tmp_path_factory):
    """Done as two shards."""
    out = tmp_path_factory.mktemp("study")
    assert main([*command, "--out", str(out), "--shard", "0/2"]) == 0
    (finished,) = out.glob("*/metrics.json")
    assert "baseline" in finished.parent.name and not (out / "comparison.html").exists()
    assert main([*command, "--out", str(out), "--shard", "1/2", "--keep-records", str(out / "records")]) == 0
    return out


def test_compare_gives_all_methods_the_same_split_and_steps(study, run):
    baseline, oscillate = sorted(study.glob("scans-*"))
    assert (baseline / "split.csv").read_text() == (oscillate / "split.csv").read_text()
    assert list(pd.read_csv(baseline / "history.csv").steps) == list(pd.read_csv(oscillate / "history.csv").steps)
    assert (oscillate / "predictions.csv").read_text() == (run.path / "predictions.csv").read_text()
    result = json.loads((study / "comparison.json").read_text())["methods"]["oscillate"]
    assert result["mean"] == pytest.approx(run.metrics["test"]["balanced_accuracy"])
    assert "oscillate: no detectable difference" in (study / "comparison.html").read_text()
    assert all(
        path.stat().st_size < 5000 and "p0x" not in path.read_text() for path in (study / "records").glob("*.json")
    )


def test_compare_keeps_the_paired_predictions_without_paths_or_patients(study):
    (file,) = (study / "records").glob("scans-predictions-*.csv")
    table, runs = pd.read_csv(file, dtype=int), [Run(path) for path in sorted(study.glob("scans-*"))]
    assert list(table) == ["fold", "group", "label", *(run.path.name for run in runs)]
    assert table.group.nunique() == pd.read_csv(runs[0].path / "split.csv").query("split == 'test'").group.nunique()
    for run in runs:
        matrix = confusion_matrix(table.label, table[run.path.name])
        assert matrix.tolist() == run.metrics["test"]["confusion_matrix"]


def test_compare_reports_a_failed_run_and_continues(study, command, tmp_path, capsys):
    baseline, _ = sorted(study.glob("scans-*"))
    with FileLock(tmp_path / baseline.name / ".lock"):
        assert main([*command, "--out", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "0 (1 failed)" in printed.out and "Another process" in printed.err
    assert len(list(tmp_path.glob("*oscillate*/metrics.json"))) == 1


def test_interrupted_study_keeps_the_records_of_finished_runs(study, command, tmp_path, monkeypatch):
    baseline, _ = sorted(study.glob("scans-*"))

    def finish_the_baseline_then_stop(runs):
        shutil.copytree(baseline, tmp_path / baseline.name)
        yield baseline.name, ""
        raise KeyboardInterrupt

    monkeypatch.setattr("clogcd.studies.runner.launch_locally", finish_the_baseline_then_stop)
    assert main([*command, "--out", str(tmp_path), "--keep-records", str(tmp_path / "records")]) == 130
    (kept,) = (tmp_path / "records").glob("*.json")
    assert kept.read_text() == (study / "records" / f"{baseline.name}.json").read_text()


def test_launch_locally_gives_each_gpu_one_run_at_a_time(monkeypatch, tmp_path):
    busy, used = set(), []

    def simulate_process(settings, log_file, environment):
        gpu = environment["CUDA_VISIBLE_DEVICES"]
        used.append((gpu, gpu in busy))
        busy.add(gpu)
        time.sleep(0.05)
        busy.discard(gpu)
        return ""

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5")
    monkeypatch.setattr(launchers, "GPU_TEST", "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] != '4'")
    monkeypatch.setattr(launchers, "_run_process", simulate_process)
    assert len(list(launchers.launch_locally([({}, tmp_path / f"{number}.log") for number in range(6)]))) == 6
    assert set(used) == {("3", False), ("5", False)}


def test_launch_locally_starts_one_cpu_run_for_any_number_of_unusable_gpus(monkeypatch, tmp_path, caplog):
    environments = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
    monkeypatch.setattr(launchers, "_run_process", lambda *arguments: environments.append(arguments[2]) or "")
    list(launchers.launch_locally([({}, tmp_path / "run.log")] * 2))
    assert environments == [{}, {}] and "No run is started on the GPU 99: device='gpu' requires" in caplog.text


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 64, "GPU": 4}, {"CPU": 24, "GPU": 2}], {"num_gpus": 1, "num_cpus": 12}),
        ([{"CPU": 2, "GPU": 4}], {"num_gpus": 1, "num_cpus": 1}),
        ([{}, {"CPU": 8}, {"CPU": 16}], {"num_gpus": 0, "num_cpus": 8}),
    ],
)
def test_compute_run_resources_divides_cores_among_gpus(nodes, expected):
    assert launchers.compute_run_resources(nodes) == expected


def test_compare_keeps_edited_output_and_repeats_over_its_own(study, command, tmp_path, capsys):
    out = shutil.copytree(study, tmp_path / "study")
    assert main([*command, "--out", str(out), "--metric", "accuracy"]) == 0
    assert json.loads((out / "comparison.json").read_text())["metric"] == "accuracy"
    (out / "comparison.md").write_text(edited := (out / "comparison.md").read_text() + "My conclusion.\n")
    assert main([*command, "--out", str(out), "--seeds", "2"]) == 2
    assert "comparison.md has changed" in capsys.readouterr().err
    assert (out / "comparison.md").read_text() == edited and not list(out.glob("*seed1*"))


@pytest.mark.parametrize("name", ["predictions.csv", "split.csv"])
def test_compare_names_truncated_table(study, command, tmp_path, capsys, name):
    file = next(shutil.copytree(study, tmp_path / "study").glob(f"*oscillate*/{name}"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    assert main([*command, "--out", str(tmp_path / "study")]) == 2
    assert f"{file} is damaged" in capsys.readouterr().err


def test_compare_backs_up_comparison_of_format_1_study(study, command, tmp_path):
    out = shutil.copytree(study, tmp_path / "study", ignore=shutil.ignore_patterns(CHECKSUM_FILE))
    for file in out.glob("*/config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 1}))
    (out / "comparison.md").write_text("earlier")
    assert main([*command, "--out", str(out)]) == 0
    assert (out / "comparison-backup-1.md").read_text() == "earlier"
    assert (out / "comparison.json").read_text() == (study / "comparison.json").read_text()


@pytest.fixture
def ray_address(tmp_path, monkeypatch, refusing_address):
    """Starts a head node with the commands in docs/studies.md, for a user who has no token yet."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", refusing_address)  # Ray reports even that reporting is off
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every Ray process on loopback
    # Without a cluster file, Ray asks the cloud's metadata service where it runs, even with reporting off.
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    lines = (Path(__file__).parents[2] / "docs" / "studies.md").read_text().splitlines()
    *preparation, start = (line.partition("#")[0] for line in lines if line.startswith("ray "))
    for line in preparation:
        subprocess.run(line, shell=True, check=True)
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    start += f" --block --node-ip-address 127.0.0.1 --port {port} --include-dashboard false"
    start += " --num-cpus 2 --object-store-memory 100000000"
    with tempfile.TemporaryDirectory() as directory:  # tmp_path is too long for Ray's sockets
        monkeypatch.setenv("RAY_TMPDIR", directory)
        monkeypatch.setenv("PYTHONUNBUFFERED", "1")
        with subprocess.Popen(shlex.split(start), stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield f"127.0.0.1:{port}"
            finally:
                head.terminate()


def test_launch_on_ray_needs_token_and_matches_local_scores_after_worker_is_killed(
    study, command, tmp_path, ray_address
):
    arguments = [sys.executable, "-m", "clogcd", *command, "--out", tmp_path, "--ray", ray_address]
    token_file = tmp_path / "home" / ".ray" / "auth_token"
    saved_token_file = token_file.rename(tmp_path / "home" / "token")
    refused = subprocess.run(arguments, capture_output=True, text=True)
    assert refused.returncode == 2 and "needs its token" in refused.stderr
    saved_token_file.rename(token_file)
    with subprocess.Popen(arguments) as process:
        while not (logs := [file for file in tmp_path.glob("logs/*") if "Epoch 1/" in file.read_text()]):
            assert process.poll() is None
            time.sleep(0.005)
        os.kill(int(logs[0].read_text().split()[1]), signal.SIGKILL)
    assert process.returncode == 0
    assert "Resuming after epoch" in logs[0].read_text()
    assert (tmp_path / "comparison.json").read_text() == (study / "comparison.json").read_text()
    for directory in study.glob("scans-*"):
        assert (tmp_path / directory.name / "predictions.csv").read_text() == (
            directory / "predictions.csv"
        ).read_text()


def list_configs(monkeypatch, scans, *arguments):
    jobs = []
    monkeypatch.setattr(
        "clogcd.studies.compare.list_jobs", lambda listed, _: jobs.extend(listed) or StudyOutcome([], "")
    )
    assert main(["compare", "--dataset", str(scans), "--seeds", "1", "--dry-run", *arguments]) == 0
    return [job.config for job in jobs]


def test_compare_gives_each_stage_the_epochs_that_train_does(monkeypatch, scans):
    configs = list_configs(monkeypatch, scans, "--epochs", "2")
    plans = [create_method(config.curriculum).build_plan("abc", 64) for config in configs]
    assert [[stage.epoch_count for stage in plan.stages] for plan in plans] == [[14], [2] * 7]


@pytest.mark.parametrize(("groups", "optimizer"), [([], "sgd"), (["--groups", "a", "b,c"], "adam")])
def test_compare_gives_all_methods_one_optimizer(monkeypatch, scans, groups, optimizer):
    configs = list_configs(monkeypatch, scans, "--preset", "paper", *groups, "--methods", "oscillate", "blend")
    shared = {(config.optimizer, config.curriculum.epochs) for config in configs}
    assert len(configs) == 3 and [each.optimizer for each, _ in shared] == [optimizer]


def test_compare_tests_balance_variants_on_the_worst_subgroup(scans, quick_settings, tmp_path, capsys):
    table = pd.DataFrame({"path": sorted(scans.glob("*/*.png"))})
    table["label"] = [path.parent.name for path in table.path]
    table["site"] = [("north", "south")[int(path.stem.split("_")[1]) % 2] for path in table.path]
    table.to_csv(tmp_path / "labels.csv", index=False)
    command = ["compare", "--dataset", str(tmp_path / "labels.csv"), "--out", str(tmp_path / "study"), "--seeds", "1"]
    command += ["--methods", "baseline", "--balance", "none", "sampling", "--metric", "worst_subgroup"]
    command += [*format_flags(quick_settings), "--no-infer-groups"]
    for arguments, message in (([], "needs --subgroups"), (["--subgroups", "site"], "no subgroup has as many")):
        assert main([*command, *arguments]) == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()
    assert main([*command, "--subgroups", "site", "--folds", "2", "--training-subset", "0.2"]) == 0
    results = json.loads((tmp_path / "study" / "comparison.json").read_text())["methods"]
    expected = {}
    for directory in (tmp_path / "study").glob("labels-*"):
        rows, settings = pd.read_csv(directory / "predictions.csv"), Run(directory).config["settings"]
        accuracies = (rows.label == rows.predicted).groupby([rows.label, rows.site]).mean()
        expected[settings["balance"]] = accuracies.min()
        assert set(pd.read_csv(directory / "fold-1" / "left_out.csv").reason) == {EXCLUSION_REASONS[UNSAMPLED]}
        assert EXCLUSION_REASONS[UNSAMPLED] in (directory / "report.html").read_text()
    assert {name: result["mean"] for name, result in results.items()} == pytest.approx(
        {f"baseline, balance {balance}": accuracy for balance, accuracy in expected.items()}
    )
    difference = results["baseline, balance sampling"]["difference"]["mean"]
    assert difference == pytest.approx(expected["sampling"] - expected["none"]) and min(expected.values()) < 1

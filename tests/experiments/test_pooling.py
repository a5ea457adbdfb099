from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pool_comparisons import main
from pooling.differences import PairedScore, compute_paired_score, pool_differences
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from clogcd.utils.io import read_json, write_json

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "experiments" / "records" / "knee-resnet50-group-seed0.json"
IMAGES = pd.DataFrame({"fold": np.arange(200) % 5, "group": np.arange(200), "label": np.arange(200) // 150})


def predict_labels(error_count):
    return np.where(IMAGES.index < error_count, 1 - IMAGES.label, IMAGES.label)


def write_comparison(directory, dataset, error_counts, images=IMAGES, suffix="0"):
    columns = {}
    for (method, seed), error_count in error_counts.items():
        record, name = read_json(RECORD), f"{dataset}-{method}-seed{seed}"
        record["settings"] |= {"method": method, "seed": seed}
        write_json(directory / f"{name}.json", record)
        columns[name] = predict_labels(error_count)
    images.assign(**columns).to_csv(directory / f"{dataset}-predictions-{suffix}.csv", index=False)


def test_compute_paired_score_matches_scikit_learn_and_scipy():
    predicted, baseline = predict_labels(11), predict_labels(33)
    score = compute_paired_score(IMAGES, predicted[None], baseline[None], "balanced_accuracy")
    assert score.score == pytest.approx(balanced_accuracy_score(IMAGES.label, predicted))
    assert score.difference == pytest.approx(22 / 150 / 2)
    score = compute_paired_score(IMAGES, predicted[None], baseline[None], "accuracy")
    gains = (IMAGES.label == predicted).astype(float) - (IMAGES.label == baseline)
    assert score.variances[0] == pytest.approx(stats.sem(gains) ** 2, rel=0.1)
    assert score.variances[1] == pytest.approx(stats.sem(gains.groupby(IMAGES.fold).mean()) ** 2)
    assert score.degrees_of_freedom == (199, 4)


@pytest.mark.parametrize("order", [1, -1])
def test_pool_differences_takes_the_wider_welch_interval(order):
    samples = np.array([0.01, 0.05, -0.02, 0.03, 0.04]), np.array([0.1, -0.06, 0.02])
    scores = [
        PairedScore(0, each.mean(), (1e-8, stats.sem(each) ** 2)[::order], (100, len(each) - 1)[::order])
        for each in samples
    ]
    mean, interval = pool_differences(scores)
    assert mean == pytest.approx(0.021)
    expected = stats.ttest_ind(samples[0], -samples[1], equal_var=False).confidence_interval()
    assert interval == pytest.approx(np.array(expected) / 2)


def test_command_averages_seeds_and_pools_only_methods_that_ran_on_all_data(tmp_path):
    directory, page = tmp_path / "study", tmp_path / "page.md"
    write_comparison(directory, "a", {("baseline", 0): 40, ("baseline", 1): 20, ("blend", 0): 10, ("deg", 0): 30})
    write_comparison(directory, "b", {("baseline", 0): 20, ("blend", 0): 24})
    page.write_text("<!-- table study-accuracy -->\n<!-- end -->")
    assert main([str(directory), "--page", str(page)]) == 0
    baseline, blend, deg = (line.split("|")[2:-1] for line in page.read_text().splitlines()[5:8])
    assert baseline == [" 85.0 ", " 90.0 ", "  "]
    assert [cell.partition("(")[0] for cell in blend] == [" 95.0; +10.0 ", " 88.0; -2.0 ", " +4.0 "]
    assert deg[1:] == ["  ", "  "]


def change_record(file, section, **values):
    record = read_json(file)
    write_json(file, record | {section: record[section] | values})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: (path / "a-predictions-0.csv").unlink(), "has no predictions"),
        (lambda path: (path / "a-predictions-0.csv").write_text("fold,group\n1,x\n"), "a-predictions-0.csv is damaged"),
        (lambda path: (path / "a-blend-seed0.json").unlink(), "record is not beside it"),
        (lambda path: write_comparison(path, "a", {("baseline", 0): 0}, suffix="1"), "count twice"),
        (lambda path: write_comparison(path, "a", {("baseline", 0): 0}, IMAGES.assign(fold=1)), "one split"),
        (lambda path: write_comparison(path, "a", {("blend", 0): 0}), "no finished run of the baseline"),
        (lambda path: change_record(path / "a-blend-seed0.json", "metrics", steps=1), "equal steps"),
        (lambda path: change_record(path / "a-blend-seed0.json", "settings", method="baseline"), "one variant"),
    ],
)
def test_command_rejects_comparisons_that_cannot_be_pooled(tmp_path, capsys, change, message):
    write_comparison(tmp_path, "a", {("baseline", 0): 40, ("blend", 0): 10})
    change(tmp_path)
    assert main([str(tmp_path)]) == 2
    assert message in capsys.readouterr().err

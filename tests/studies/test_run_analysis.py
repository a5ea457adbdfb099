from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from clogcd.studies.analysis import analyze_runs


def write_run(directory, error_count):
    """95 images of class a, of which `error_count` are misclassified, and 5 of class b without errors."""
    directory.mkdir()
    table = pd.DataFrame({"path": [f"{index}.png" for index in range(100)], "label": list("a" * 95 + "b" * 5)})
    table.assign(group=range(100), split="test").to_csv(directory / "split.csv", index=False)
    predicted = np.where(table.index < error_count, "b", table.label)
    table.assign(predicted=predicted, p_a=0.5, p_b=0.5).to_csv(directory / "predictions.csv", index=False)
    scores = {"images": 100, "confusion_matrix": [[95 - error_count, error_count], [0, 5]]}
    config, metrics = {"folds": [], "classes": ["a", "b"]}, {"steps": 1, "epochs": 1, "test": scores}
    return SimpleNamespace(path=directory, classes=["a", "b"], config=config, metrics=metrics)


def test_analyze_runs_bounds_rare_classes_and_pairs_seeds(tmp_path):
    runs = {
        method: {seed: write_run(tmp_path / f"{method}-{seed}", count) for seed, count in enumerate(error_counts)}
        for method, error_counts in {"baseline": (10, 20, 30), "blend": (0, 0, 0)}.items()
    }
    result = analyze_runs(runs, "balanced_accuracy")["blend"]
    expected_low = (1 + stats.binomtest(5, 5).proportion_ci().low) / 2
    assert result["interval"] == pytest.approx([expected_low, 1], abs=0.002)
    assert result["difference"]["mean"] == pytest.approx(20 / 95 / 2)
    assert result["difference"]["holm_p_value"] == pytest.approx(stats.ttest_1samp([10, 20, 30], 0).pvalue)

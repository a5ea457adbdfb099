"""The test scores of a comparison's variants, and their paired differences from the first."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogcd.config.schema import Config
from clogcd.data.dataset import Dataset
from clogcd.data.subgroups import assign_subgroups
from clogcd.metrics import worst_subgroup
from clogcd.metrics.bootstrap import bootstrap_scores, compute_mean_interval
from clogcd.metrics.significance import adjust_p_values, compute_paired_difference
from clogcd.utils.errors import InputError, format_option
from clogcd.utils.io import escape_surrogates
from clogcd.workflows.run import Run
from clogcd.workflows.run_files import read_test_rows
from clogcd.workflows.split_files import draw_splits

WORST_SUBGROUP = "worst_subgroup"


def load_subgroups(config: Config, dataset: Dataset) -> pd.DataFrame:
    """Returns the value of each image of `dataset` in the `subgroups` columns of `config`, indexed by its path.

    Raises:
        InputError: If there is no such column, or if no subgroup has enough test patients to be scored.
    """
    metric, option = format_option("metric", WORST_SUBGROUP), format_option("subgroups")
    if not config.evaluation.subgroups:
        raise InputError(f"{metric} needs {option}, with one or more columns of the label table.")
    columns = assign_subgroups(dataset, config.evaluation.subgroups)
    rows = dataset.rows[np.any([each == "test" for each in draw_splits(dataset, config.split)], axis=0)]
    if not worst_subgroup.list_subgroups(rows.label, columns.loc[rows.index], rows.group):
        raise InputError(
            f"{metric} needs {worst_subgroup.MIN_GROUP_COUNT} test patients or distinct images that share a class "
            f"and a value of {option}, and no subgroup has as many. With {format_option('folds')}, all are tested."
        )
    return columns.set_index(dataset.rows.path.map(escape_surrogates))


def analyze_runs(
    runs: Mapping[str, Mapping[int, Run]], metric: str, subgroups: pd.DataFrame | None = None
) -> dict[str, dict[str, Any]]:
    """Returns each variant's mean `metric` over its seeds, and its paired difference from the first variant.

    Args:
        runs: Each variant's runs by seed.
        metric: A key of `compute_matrix_scores`, or `WORST_SUBGROUP`.
        subgroups: For `WORST_SUBGROUP`, the result of `load_subgroups`.
    """
    results: dict[str, dict[str, Any]] = {}
    scores: dict[str, pd.DataFrame] = {}
    reference = next(iter(runs))
    for name, by_seed in runs.items():
        if not by_seed:
            continue
        first = next(iter(by_seed.values()))
        tables = [read_test_rows(run.path, run.config, run.metrics) for run in by_seed.values()]
        resampled, details = (
            _score_classes(tables, first.classes, metric) if subgroups is None else _score_subgroups(tables, subgroups)
        )
        scores[name] = pd.DataFrame(resampled, columns=list(by_seed))
        results[name] = {
            "seeds": resampled[0].tolist(),
            "mean": float(resampled[0].mean()),
            **details,
            "accuracy": float(np.mean([table.predicted == table.label for table in tables])),
            "steps": first.metrics["steps"],
            "validation_checks": first.metrics["epochs"],
        }
        if name != reference and reference in scores:
            paired = (scores[name] - scores[reference]).dropna(axis=1)
            if not paired.empty:
                difference = compute_paired_difference(paired.to_numpy(), tables[0].group.to_numpy(str))._asdict()
                results[name]["difference"] = difference | {"seeds": paired.shape[1]}
    tested = [result["difference"] for result in results.values() if "difference" in result]
    adjusted_p_values = adjust_p_values([difference["p_value"] for difference in tested])
    for difference, adjusted in zip(tested, adjusted_p_values, strict=True):
        difference["holm_p_value"] = adjusted
    return results


def _score_classes(tables: list[pd.DataFrame], classes: list[str], metric: str) -> tuple[np.ndarray, dict[str, Any]]:
    index = pd.Index(classes)
    predicted = np.array([index.get_indexer(table.predicted) for table in tables])
    arguments = index.get_indexer(tables[0].label), predicted, tables[0].group.to_numpy(str), len(classes), metric
    resampled = bootstrap_scores(*arguments)
    return resampled, {"interval": compute_mean_interval(resampled, *arguments)}


def _score_subgroups(tables: list[pd.DataFrame], subgroups: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    rows, is_correct = tables[0].set_index("path"), np.array([table.predicted == table.label for table in tables])
    masks = worst_subgroup.list_subgroups(rows.label, subgroups.loc[rows.index], rows.group)
    arguments = is_correct, masks, rows.group.to_numpy(str)
    return worst_subgroup.bootstrap_worst_accuracy(*arguments), {
        "interval": worst_subgroup.compute_worst_accuracy_interval(*arguments),
        "subgroups": {name: float(is_correct[:, mask].mean()) for name, mask in masks.items()},
    }

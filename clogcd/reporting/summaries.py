"""Scores and audit findings as tables, for the terminal and the report."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from clogcd.config.stored_files import Scores
from clogcd.data.audit import summarize_findings
from clogcd.reporting.tables import Table, format_alternatives, format_estimate, format_interval, format_percent
from clogcd.utils.errors import format_option

SCORE_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Macro precision",
    "recall": "Macro recall",
    "f1": "Macro F1",
    "auc": "Mean AUC",
    "easy_accuracy": "Easy task accuracy",
    "easy_auc": "Easy task AUC",
}
PAPER_SCORES = {"ACC": "accuracy", "PR": "precision", "RE": "recall", "F1": "paper_f1"}
BINARY_SCORE_NAMES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "auc": "AUC",
}
SELECTION_METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "worst_subclass": "worst sub-class accuracy",
}
SUBGROUP_SCORES = ("accuracy", "balanced_accuracy", "auc")
UNITS = "in % (95% interval)"
MAX_LISTED_CLASSES = 20
MAX_LISTED_ERRORS = 10
MAX_EXAMPLES = 5


def build_result_table(metrics: Mapping[str, Any], title: str = "Test scores") -> Table:
    """Builds a table named `title` of the test scores in `metrics`, next to those of the majority-class baseline."""
    test, baseline = metrics["test"], metrics["largest_class"]
    optional_columns = {
        "Unseen images only": metrics.get("unseen"),
        "Mean of folds": metrics.get("mean"),
        "Per case": test.get("per_case"),
    }
    columns = {name: scores for name, scores in optional_columns.items() if scores}
    columns[f"Always {baseline['class']}"] = baseline
    rows = [
        [name, format_percent(test[key]), format_interval(test["intervals"].get(key))]
        + [format_estimate(scores, key) if key in scores else "" for scores in columns.values()]
        for key, name in SCORE_NAMES.items()
        if key in test
    ]
    notes = []
    if unseen := metrics.get("unseen"):
        interval = format_interval(unseen["intervals"]["accuracy"]) or "undefined"
        notes.append(
            f"The {unseen['images']} unseen images have no copy and no patient in training. Their accuracy is "
            f"{format_percent(unseen['accuracy'])}% (95% interval {interval})."
        )
    elif "unseen" in metrics:
        notes.append("Every test image has a copy or a patient in training, so there is no score on unseen images.")
    if metrics.get("iterations"):
        max_accuracy = max(scores["accuracy"] for scores in metrics["iterations"])
        notes.append(
            "The paper's optimistic rule, the best test accuracy of any iteration, "
            f"gives {format_percent(max_accuracy)}%."
        )
    if agreement := metrics.get("subclass_agreement"):
        rand_indices = ", ".join(f"{name} {value:.2f}" for name, value in agreement.items())
        notes.append(f"Agreement of the sub-classes with the true digits (adjusted Rand index): {rand_indices}.")
    heading = f"{title} in %, {test['images']} images" + (" (partial data)" if metrics.get("partial") else "")
    return Table(heading, ["", "Pooled" if "mean" in metrics else "Model", "95% interval", *columns], rows, notes)


def build_class_table(scores: Scores, unit: str = "Images", max_row_count: int | None = None) -> Table:
    """Builds a table of the per-class `scores`, with their intervals.

    Args:
        scores: The scores of one set of predictions.
        unit: The heading of the count column.
        max_row_count: If there are more classes, only this many with the lowest sensitivity are listed.
    """
    per_class, title = scores["per_class"], "By class"
    is_numbered = len(per_class) > MAX_LISTED_CLASSES  # as in the confusion matrix
    rows = {
        name: [f"{number}. {name}" if is_numbered else name, str(row["images"]), *format_binary_scores(row)]
        for number, (name, row) in enumerate(per_class.items(), 1)
    }
    if max_row_count and len(rows) > max_row_count:
        rows = {name: rows[name] for name in sort_classes_by_sensitivity(scores)[:max_row_count]}
        title = f"The {len(rows)} of {len(per_class)} classes with the lowest sensitivity"
    return Table(f"{title}, {UNITS}", ["Class", unit, *BINARY_SCORE_NAMES.values()], list(rows.values()))


def sort_classes_by_sensitivity(scores: Scores) -> list[str]:
    """Returns the classes in `scores` that have images, lowest sensitivity first."""
    per_class = scores["per_class"]
    return sorted((name for name in per_class if per_class[name]["images"]), key=lambda n: per_class[n]["sensitivity"])


def format_binary_scores(scores: Mapping[str, Any]) -> list[str]:
    """Returns a cell for each of `BINARY_SCORE_NAMES` in the one-vs-rest `scores`."""
    return [format_estimate({"ppv": scores["precision"], **scores}, key) for key in BINARY_SCORE_NAMES]


def build_confusion_table(scores: Scores) -> Table:
    """Builds a table of the most frequent errors in the confusion matrix of `scores`."""
    matrix, classes = np.array(scores["confusion_matrix"]), list(scores["per_class"])
    errors = matrix - np.diag(np.diag(matrix))
    cells = sorted(np.argwhere(errors).tolist(), key=lambda cell: -errors[*cell])[:MAX_LISTED_ERRORS]
    rows = [
        [f"{classes[row]} → {classes[column]}", f"{errors[row, column]} of {matrix[row].sum()}"]
        for row, column in cells
    ]
    return Table("Most frequent errors", ["True class → predicted class", "Images"], rows)


def build_finding_table(scores: Scores) -> Table:
    """Builds a table of the positive classes against the rest, by image and by case if `scores` has cases."""
    levels = {"Images": scores} | ({"Cases": scores["per_case"]} if "per_case" in scores else {})
    rows = []
    for unit, each in levels.items():
        (true_negatives, false_positives), (false_negatives, true_positives) = each["finding"]["confusion_matrix"]
        counts = (true_positives, false_negatives, false_positives, true_negatives)
        rows.append([unit, *map(str, counts), *format_binary_scores(each["finding"])])
    header = ["", "TP", "FN", "FP", "TN", *BINARY_SCORE_NAMES.values()]
    return Table(f"{format_alternatives(scores['finding']['classes'])} against the rest, {UNITS}", header, rows)


def build_subgroup_tables(scores: Scores, min_group_count: int = 0) -> list[Table]:
    """Builds a table for each subgroup column in `scores`, without values of fewer than `min_group_count` groups."""
    tables = []
    for column, subgroups in scores.get("subgroups", {}).items():
        listed = [each for each in subgroups if each["groups"] >= min_group_count]
        if "finding" in scores:
            header = ["Positive", *BINARY_SCORE_NAMES.values()]
            cells = [[str(each["finding"]["images"]), *format_binary_scores(each["finding"])] for each in listed]
        else:
            header = [SCORE_NAMES[key] for key in SUBGROUP_SCORES]
            cells = [[format_estimate(each, key) for key in SUBGROUP_SCORES] for each in listed]
        rows = [[each["value"], str(each["images"]), *row] for each, row in zip(listed, cells, strict=True)]
        notes = []
        if omitted_count := len(subgroups) - len(listed):
            notes.append(
                f"Omitted: {omitted_count} of {len(subgroups)} values, each with fewer than {min_group_count} patients "
                "or independent images, whom it could identify. metrics.json has them."
            )
        tables.append(Table(f"By {column}, {UNITS}", [column, "Images", *header], rows, notes))
    return tables


def list_terminal_tables(metrics: Mapping[str, Any], title: str = "Test scores") -> list[Table]:
    """Returns the tables that `train` and `evaluate` print for `metrics`. `title` names the overall scores."""
    test = metrics["test"]
    detail_tables = [*build_subgroup_tables(test), build_class_table(test, max_row_count=MAX_LISTED_CLASSES)]
    # Five scores with their intervals do not fit in 80 columns.
    parts = [
        each.split_columns(each.header.index("PPV", 1)) if "PPV" in each.header[1:] else [each]
        for each in detail_tables
    ]
    return [
        *([build_fold_table(metrics)] if "folds" in metrics else []),
        *chain.from_iterable(parts),
        build_result_table(metrics, title),
    ]


def build_fold_table(metrics: Mapping[str, Any]) -> Table:
    """Builds a table of the test scores of each fold in the `metrics` of a cross-validated run."""
    keys = [
        key for key in ("accuracy", "balanced_accuracy", "auc", "easy_accuracy", "easy_auc") if key in metrics["mean"]
    ]
    scores_by_row = {str(number): fold["test"] for number, fold in enumerate(metrics["folds"], 1)}
    scores_by_row |= {"Mean": metrics["mean"], "Standard deviation": metrics["deviation"], "Pooled": metrics["test"]}
    rows = [[name, *(format_percent(scores[key]) for key in keys)] for name, scores in scores_by_row.items()]
    return Table("By fold, in %", ["Fold", *(SCORE_NAMES[key] for key in keys)], rows)


def build_audit_tables(findings: dict[str, Any]) -> list[Table]:
    """Builds the non-empty tables of `clogcd audit` from the `findings` of `audit_dataset`."""
    patients = findings["patients"]
    counts = [[name, str(row["images"]), str(row["patients"] or "")] for name, row in findings["classes"].items()]
    counts.append(["all classes", str(findings["images"]), str(patients["count"] or "")])
    notes = [
        f"{title}: "
        + ", ".join(f"{name} ({count})" for name, count in islice(frequencies.items(), MAX_EXAMPLES))
        + (", …" if len(frequencies) > MAX_EXAMPLES else "")
        for title, frequencies in (
            ("Sizes", findings["sizes"]),
            ("Bit depths", findings["bit_depths"]),
            ("Patients with the most images", patients["images"]),
        )
        if frequencies
    ]
    notes.append(f"{findings['grouping']['description']} With the copies, that makes {findings['groups']} groups.")
    notes += [
        f"If {description} identifies the patient, pass {option}; "
        f"otherwise pass {format_option('infer_groups', False)}."
        for description, option in findings["grouping"]["ambiguous"].items()
    ]
    if findings["partial"]:
        notes.append("This copy is partial: its class counts differ from the published ones.")
    examples = {
        "identical, conflicting labels": findings["conflicting_labels"]["exact"],
        "near-identical, conflicting labels": findings["conflicting_labels"]["near"],
        **{f"{kind} copies": findings["duplicates"][kind] for kind in ("exact", "near", "mirrored")},
        "patient across the split": [[patient] for patient in findings["leaks"]["patients"]],
        "duplicates across the split": findings["leaks"]["duplicates"],
        "IDs that nearly match": patients["nearly_matching_ids"],
    }
    rows = [["unreadable", f"{path}: {reason}"] for path, reason in findings["unreadable"].items()]
    rows += [
        [kind, "; ".join(group[:MAX_EXAMPLES])] for kind, groups in examples.items() for group in groups[:MAX_EXAMPLES]
    ]
    columns = findings["predictive_columns"]
    shortcuts = [[name.replace("_", " "), format_percent(value)] for name, value in findings["shortcuts"].items()]
    shortcuts += [[f"the column {name!r}", format_percent(value)] for name, value in columns.items()]
    chance = [["chance", format_percent(1 / len(findings["classes"]))]] if shortcuts else []
    examples_title = f"Examples, up to {MAX_EXAMPLES} of each kind ({format_option('json')} lists all)"
    tables = [
        Table("Counts", ["Class", "Images", "Patients"], counts, notes),
        Table("Shortcuts", ["The class predicted from", "Balanced accuracy, %"], shortcuts + chance),
        Table(examples_title, ["Kind", "Files or IDs"], rows),
        Table("Findings", [""], [[line] for line in summarize_findings(findings) or ["Nothing was found."]]),
    ]
    return [table for table in tables if table.rows]

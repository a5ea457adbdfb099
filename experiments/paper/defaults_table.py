"""The table of the runs that kept the default settings of their time, seed by seed."""

from collections import Counter

from clogcd.config.stored_files import RunRecord
from clogcd.reporting.tables import Table, format_interval, format_percent
from paper.cells import Cell
from paper.columns import (
    SELECTION_NOTE,
    ConditionNotes,
    format_hardware_notes,
    format_mean_score,
    get_backbone_title,
    get_published_scores,
    interleave_headings,
    interleave_scores,
)
from paper.conditions import RecordGroups, list_overrides

SPLIT_OVERRIDES = ("folds=", "merge_patient_suffix=")


def build_defaults_table(groups: RecordGroups, net: str | None) -> Table:
    """Returns the runs of the fast preset on complete data that override only the method, the split and the seed.

    Rows with the same data set, split, network and method get a note that states what distinguishes them.

    Args:
        groups: The records of all runs.
        net: The backbone whose runs are shown, or None for all.
    """
    selected = [
        ((cell.dataset, _describe_split(records[0]), cell.title, cell.net), conditions, cell, records)
        for cell, by_conditions in groups.items()
        for conditions, records in by_conditions.items()
        if cell.augment and net in (None, cell.net) and _has_default_settings(records[0])
    ]
    label_counts = Counter(labels for labels, *_ in selected)
    rows, condition_notes = [], ConditionNotes()
    for labels, conditions, cell, records in sorted(selected, key=lambda row: row[:2]):
        dataset, split, method, _ = labels
        if label_counts[labels] > 1:
            method += f" {condition_notes.assign_marker(conditions)}"
        rows.append([dataset, split, get_backbone_title(cell.net), method, *_format_scores(cell, records)])
    scores = [*interleave_headings(["ACC"]), "Each seed (95% interval)", "Balanced"]
    hardware_notes = format_hardware_notes([record for *_, records in selected for record in records])
    return Table(
        "Each network's default settings: test scores in %",
        ["Data", "Split", "Network", "Method", *scores, "Steps", "Runs"],
        rows,
        [SELECTION_NOTE, *condition_notes.format_notes(), *hardware_notes],
    )


def _has_default_settings(record: RunRecord) -> bool:
    is_default = all(override.startswith(SPLIT_OVERRIDES) for override in list_overrides(record))
    return record["settings"]["preset"] == "fast" and is_default and not record["data"]["partial"]


def _describe_split(record: RunRecord) -> str:
    settings = record["settings"]
    unit = "by patient" if record["data"]["patients"] else "copies together"
    unit = "by image" if settings["split"] == "image" else unit
    if folds := settings["folds"]:
        return f"{unit}, {'official' if folds == 'table' else folds} folds"
    return unit


def _format_scores(cell: Cell, records: list[RunRecord]) -> list[str]:
    records = sorted(records, key=lambda record: record["settings"]["seed"])
    is_split_by_image = records[0]["settings"]["split"] == "image"
    published = get_published_scores(cell.dataset, cell.net, "augmented", cell.strategy) if is_split_by_image else []
    seed_scores = (
        f"{format_percent(scores['accuracy'])} ({format_interval(scores['intervals'].get('accuracy'))})"
        for scores in (record["metrics"]["test"] for record in records)
    )
    return [
        *interleave_scores([format_mean_score(records, "accuracy")], list(published)[:1], 2),
        "; ".join(seed_scores),
        format_mean_score(records, "balanced_accuracy"),
        str(records[0]["metrics"]["steps"]),
        str(len(records)),
    ]

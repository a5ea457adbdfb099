"""Groups records into table rows. Only what a record stores counts, so current defaults never reclassify it."""

from collections import defaultdict
from typing import Any

from clogcd.config.stored_files import RunRecord
from clogcd.studies.records import has_implied_budget
from clogcd.workflows.migrations import GROUPING_SETTINGS
from paper.cells import Cell

type RecordGroups = dict[Cell, dict[str, list[RunRecord]]]  # by cell, then by the text of their conditions

# These distinguish only cells or repeats, or only determine which scores are recorded.
CELL_SETTINGS = ("net", "method", "augment", "seed", "score_iterations")
STRATEGY_SETTINGS = {"oscillate": "step", "task-space": "schedule"}


def group_records(records: list[RunRecord]) -> RecordGroups:
    """Groups the `records` of named data sets. A group has equal effective settings, and one record for each seed."""
    records = [record for record in records if record["data"]["name"]]
    stated = [_list_conditions(record, records) for record in records]
    keys = [(Cell.from_record(record), frozenset(each)) for record, each in zip(records, stated, strict=True)]
    peers = defaultdict(list)
    for key, record in zip(keys, records, strict=True):
        peers[key].append(_get_effective_settings(record))
    texts: dict[frozenset[str], str] = {}  # releases store the settings in different orders
    groups: RecordGroups = {}
    for key, record, stated_conditions in zip(keys, records, stated, strict=True):
        conditions = [*stated_conditions, *_list_changed_defaults(record, peers[key])]
        text = texts.setdefault(frozenset(conditions), "; ".join(conditions))
        repeats = groups.setdefault(key[0], {}).setdefault(text, [])
        if all(repeat["settings"]["seed"] != record["settings"]["seed"] for repeat in repeats):
            repeats.append(record)
    return groups


def list_overrides(record: RunRecord) -> list[str]:
    """Returns `name=value` for the effective overrides of `record`, apart from its cell, preset and split."""
    return [
        _format_setting(name, value)
        for name, value in _get_effective_settings(record).items()
        if name in record["overrides"] and name not in ("preset", "split")
    ]


def _list_conditions(record: RunRecord, records: list[RunRecord]) -> list[str]:
    """Returns the preset, the split, the overrides, and the version of the data among those in `records`."""
    settings, data = record["settings"], record["data"]
    split = "split by image" if settings["split"] == "image" else "patients and duplicates kept together"
    conditions = [f"preset {settings['preset']}", split, *list_overrides(record)]
    if data["partial"]:
        conditions.append(f"PARTIAL DATA ({data['images']} images)")
    fingerprints = {other["data"]["fingerprint"]: None for other in records if other["data"]["name"] == data["name"]}
    if copy_index := list(fingerprints).index(data["fingerprint"]):
        conditions.append(f"copy {copy_index + 1} of the data")
    return conditions


def _list_changed_defaults(record: RunRecord, peer_settings: list[dict[str, Any]]) -> list[str]:
    """Returns the settings in which `record` differs from runs with the same overrides, hence in their defaults."""
    return [
        f"default {_format_setting(name, value)}"
        for name, value in _get_effective_settings(record).items()
        if any(settings.get(name) != value for settings in peer_settings)
    ]


def _get_effective_settings(record: RunRecord) -> dict[str, Any]:
    """Returns the settings of `record` that affect its scores within its cell."""
    settings = record["settings"]
    ignored = {*CELL_SETTINGS, STRATEGY_SETTINGS.get(settings["method"])}
    if settings["split"] == "image":
        ignored.update(GROUPING_SETTINGS)
    if not settings["augment"]:
        ignored.add("warp_share")
    if "total_epochs" not in record["overrides"] and has_implied_budget(settings, record["metrics"]):
        settings = settings | {"total_epochs": None}
    return {name: value for name, value in settings.items() if name not in ignored}


def _format_setting(name: str, value: Any) -> str:
    return f"{name}={_format_value(value)}"


def _format_value(value: Any) -> str:
    """Separates nested lists as `--groups` accepts them, so that different partitions have different texts."""
    if not isinstance(value, list):
        return str(value)
    return ("|" if any(isinstance(item, list) for item in value) else ",").join(map(_format_value, value))

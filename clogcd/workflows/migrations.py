"""Brings stored runs and records to the current format, in memory. All that is read goes through here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from clogcd.config.schema import MACHINE_SETTINGS, convert_to_json
from clogcd.config.stored_files import RunDescription
from clogcd.presets.layers import get_base_settings
from clogcd.utils.io import read_json

FORMAT_VERSION = 2
# For each setting that was added after format 1: the value that describes the runs from before it existed.
ADDED_SETTINGS = {
    "infer_groups": False,
    "allow_missing_ids": False,
    "layer_decay": 1.0,
    "weight_decay": 0.05,
    "fit_aspect": False,
    "crop": "off",
    "mirror": "on",
    "unlabelled": None,
    "positive_class": None,
    "target_sensitivity": None,
    "target_specificity": None,
    "subgroups": None,
    "training_subset": 1.0,
    "min_epochs": 13,
}
# These determine only the split, which a run with progress has stored.
GROUPING_SETTINGS = ("merge_patient_suffix", "infer_groups", "allow_missing_ids")
# Format 1 did not store its overrides, so its layers of defaults are frozen in this file. Its grouping settings are
# format 2's, so that a split of format 1 does not count as a default one.
FORMAT_1_DEFAULTS_FILE = Path(__file__).with_name("format_1_defaults.json")
FORMAT_1_CAVEAT = (
    "This split predates the search for cropped, rotated or re-exported copies and for unnamed groupings, "
    "which may cross it."
)


def complete_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `stored` settings, followed by those that have been added since."""
    defaults = {name: convert_to_json(value) for name, value in get_base_settings().items()} | ADDED_SETTINGS
    return {**stored, **{name: value for name, value in defaults.items() if name not in (*stored, *MACHINE_SETTINGS)}}


def find_format_1_overrides(identity: Mapping[str, Any], dataset_name: str | None) -> list[str]:
    """Returns the settings in a completed `identity` that differed from format 1's defaults for `dataset_name`."""
    settings = {**identity, "dataset": dataset_name}
    defaults: dict[str, Any] = {}
    for layer in read_json(FORMAT_1_DEFAULTS_FILE):
        is_excluded = any(settings[name] in values for name, values in layer.get("unless", {}).items())
        if not is_excluded and all(settings[name] in values for name, values in layer["when"].items()):
            defaults |= layer["settings"]
    return [name for name, value in identity.items() if defaults.get(name, value) != value]


def migrate_description(stored: dict[str, Any]) -> RunDescription:
    """Returns a `stored` config.json in the current format. `migrated_from` keeps the version that made the split."""
    description = stored | {section: complete_settings(stored[section]) for section in ("settings", "identity")}
    if stored["format_version"] == 1:
        statement = stored["notes"]["split"].replace(": no patient and no duplicate image crosses it", "")
        description |= {
            "format_version": FORMAT_VERSION,
            "migrated_from": 1,
            "overrides": find_format_1_overrides(description["identity"], stored["data"]["name"]),
            "notes": stored["notes"] | {"split": f"{statement} {FORMAT_1_CAVEAT}", "method": ""},
        }
    return cast("RunDescription", description)

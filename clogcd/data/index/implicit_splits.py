"""Handles a predefined split that no directory or split column states: in file names, or in unknown codes."""

import re
from collections.abc import Sequence

import pandas as pd

from clogcd.data.index.dataset_index import DatasetIndex
from clogcd.data.index.split_names import map_split_names, parse_split_name, tokenize_name
from clogcd.utils.errors import InputError, format_names, format_option

SPLIT_HEADING = re.compile(r"((data|image) ?)?(set|subset|split|partition|phase)|train(ing)? (or )?test(ing)?")
# Beside one of these, `test` is an arm of a study.
CONTROL_NAMES = {"control", "ctrl", "reference", "placebo", "sham"}


def apply_implicit_split(dataset_index: DatasetIndex) -> None:
    """Takes the split from the file names if `dataset_index` has none, in place.

    Raises:
        InputError: If there is still no split, and a column seems to give one in unknown values.
    """
    if dataset_index.rows.split.any():
        return
    if splits := _parse_file_names(list(dataset_index.rows.path), list(dataset_index.rows.label)):
        dataset_index.rows["split"] = pd.Series(splits, dtype=object)
        return
    for heading, cells in dataset_index.metadata.items():
        values = set(cells) - {""}
        if _is_encoded_split(str(heading), values):
            raise InputError(
                f"The table column {heading!r} seems to give a split, but its values {format_names(sorted(values))} "
                "do not state which images are for training. Write train, val or test in it, or pass "
                f"{format_option('ignore_split', True)}."
            )


def _parse_file_names(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Returns the split that each file name has as a word, or [] unless all have one and they divide a class."""
    words = []
    for path in paths:
        if not (parsed := parse_split_name(path.rpartition("/")[2])):
            return []
        words.append(parsed.split)
    splits = map_split_names(words)
    # `stress test_1.png` and `strength training_1.png` repeat their class names.
    divides_class = len(set(zip(labels, words, strict=True))) > len(set(labels))
    return [splits[word] for word in words] if divides_class and {"train"} < set(splits.values()) else []


def _is_encoded_split(heading: str, values: set[str]) -> bool:
    """Whether `values` are `test` and an unknown word, `tr` and `ts`, or 0, 1 and 2 under a heading such as `set`."""
    if not 2 <= len(values) <= 4:
        return False
    is_split_heading = bool(SPLIT_HEADING.fullmatch(" ".join(tokenize_name(heading))))
    known = {value: name.split for value in values if (name := parse_split_name(value)) and not name.qualifiers}
    unknown = {value.casefold() for value in values - known.keys()}
    if "test" in known.values():
        return is_split_heading or (len(unknown) == 1 and unknown.isdisjoint(CONTROL_NAMES))
    words = {word for value in values for word in tokenize_name(value)}
    if "tr" in words and not words.isdisjoint(("ts", "te")):
        return True
    codes = {value.removesuffix(".0") for value in values}
    # Phases that are numbered from 1 are those of a trial or of a contrast agent.
    return is_split_heading and codes <= {"0", "1", "2"} and ("0" in codes or heading.casefold() != "phase")

"""Reads labels from one-hot columns, and rejects label cells that name no single class."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from clogcd.data.index.multi_labels import find_multi_labels
from clogcd.data.index.split_names import FLAG_VALUES, find_split_columns
from clogcd.data.index.table_content import MissingColumnError, Table, raise_row_errors
from clogcd.utils.errors import Fault, InputError, format_bullets, format_names, format_option
from clogcd.utils.progress import logger

ATTRIBUTE_HEADING = re.compile(r"((is|sex|gender)[\W_]*)?(sex|gender|(fe)?male)|(sex|gender)[\W_]*[mf]", re.IGNORECASE)
FORMULA_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#NV", "#BEZUG!"}
MAX_CATEGORY_COUNT = 50
UNLABELED_HEADING = "Unlabeled"  # Roboflow's column for images without a class


def parse_one_hot_option(table: Table, label_column: str) -> list[str]:
    """Returns the headings of `table` that `label_column` lists with commas, or [] if it is no such list."""
    headings = next(csv.reader([label_column], skipinitialspace=True))
    return headings if len(headings) > 1 and set(headings) <= set(table.columns) else []


def find_one_hot_columns(table: Table, columns: Mapping[str, Sequence[str]], strict: bool) -> list[str]:
    """Returns the headings of the boolean `columns` of `table` that are each a class, or [] if that is uncertain.

    Raises:
        MissingColumnError: If `strict`, and another of `columns` could be the label.
    """
    split_headings = {heading for headings in find_split_columns(dict(columns)) for heading in headings}
    candidates = [name for name in columns if name not in split_headings and not ATTRIBUTE_HEADING.fullmatch(name)]
    headings = [heading for heading in candidates if _is_flag_column(columns[heading])]
    if len(headings) < 2:
        return []
    alternatives = [heading for heading in candidates if heading not in headings and _is_categorical(columns[heading])]
    if not alternatives:
        logger.info("%s has no label column; reading %s as one-hot labels.", table.path, format_names(headings))
        return headings
    if strict:
        raise MissingColumnError(
            f"In {table.path}, the label could be {format_names(alternatives)}, or the one-hot columns. Pass "
            f"{format_option('label_column', alternatives[0])} or {format_option('label_column', ','.join(headings))}.",
            "label",
        )
    return []


def read_one_hot_labels(table: Table, headings: Sequence[str], strict: bool) -> list[str]:
    """Returns the one of `headings` that each row of `table` marks, or "" if there is no single one.

    Raises:
        InputError: If `strict`, and a cell is not boolean, or a row marks no class or several.
    """
    marked: list[list[str]] = [[] for _ in table.row_numbers]
    faults = []
    for heading in headings:
        flags = {cell: _parse_flag(cell) for cell in set(table.columns[heading])}
        for number, classes, cell in zip(table.row_numbers, marked, table.columns[heading], strict=True):
            if flags[cell] is None:
                faults.append(Fault(f"row {number}", f"has neither 0 nor 1 in {heading!r}", cell))
            elif flags[cell] and heading != UNLABELED_HEADING:
                classes.append(heading)
    faults = faults or [
        Fault(f"row {number}", "marks several classes" if classes else "marks no class", format_names(classes))
        for number, classes in zip(table.row_numbers, marked, strict=True)
        if len(classes) != 1
    ]
    advice = (
        f"The columns {format_names(headings[:12])} are read as one-hot labels; multi-label "
        f"data is not supported. Mark one class in each row, or name a column with {format_option('label_column')}."
    )
    if strict:
        raise_row_errors(table.path, faults, advice)
    return [classes[0] if len(classes) == 1 else "" for classes in marked]


def check_labels(table: Table, labels: Sequence[str]) -> None:
    """Raises InputError if one of the `labels` of `table` is a formula error, or a list of several labels."""
    distinct = set(labels)
    errors, combinations = distinct & FORMULA_ERRORS, find_multi_labels(distinct)
    if not errors and not combinations:
        return
    numbered = list(zip(table.row_numbers, labels, strict=True))
    cause = "has a formula error as its label"
    raise_row_errors(table.path, [Fault(f"row {row}", cause, label) for row, label in numbered if label in errors])
    examples = [f"row {number} has {label!r}" for number, label in numbered if label in combinations]
    raise InputError(
        f"{table.path} has several labels in one cell, in {len(examples)} rows:{format_bullets(examples[:5])}\n"
        "Multi-label data is not supported. Give each image one label, or remove those rows. If a combination is "
        "a class of its own, name it with underscores."
    )


def _is_categorical(cells: Sequence[str]) -> bool:
    """Whether the filled `cells` have few distinct values, some of which repeat."""
    counts = Counter(filter(None, cells))
    return 1 < len(counts) <= min(MAX_CATEGORY_COUNT, counts.total() - 1)


def _is_flag_column(cells: Sequence[str]) -> bool:
    """Whether nearly all filled `cells` are boolean, so that the others are typing errors."""
    counts = Counter(filter(None, cells))
    return sum(count for cell, count in counts.items() if _parse_flag(cell) is not None) > 0.9 * counts.total()


def _parse_flag(cell: str) -> bool | None:
    """Returns the value of a boolean in any notation, False for an empty `cell`, and otherwise None."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".") or 0))
    except ValueError:
        return FLAG_VALUES.get(cell.casefold())

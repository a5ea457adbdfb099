"""Reads the split of a table's rows, from a column or from the directories in its paths."""

from collections.abc import Sequence
from pathlib import Path

from clogcd.data.index.split_directories import find_split_directories
from clogcd.data.index.split_names import find_split_columns, map_split_names
from clogcd.data.index.table_content import Table, raise_row_errors
from clogcd.utils.errors import Fault, InputError, format_names, format_option


def read_splits(
    table: Table, heading: str | None, other_columns: dict[str, list[str]], row_indices: Sequence[int], strict: bool
) -> tuple[list[str], list[str]]:
    """Reads the split of each row of `table`.

    Args:
        table: The table.
        heading: The column that is named as the split, if any.
        other_columns: The columns to search by their values, if `heading` is absent or empty.
        row_indices: The indices of the rows that need a valid split.
        strict: Whether `heading` is the split even if none of its values is one.

    Returns:
        The headings that were used and each row's split, or two empty lists.

    Raises:
        InputError: If a cell denotes no split, or two columns give different splits.
    """
    found: dict[tuple[str, ...], list[str]] = {}
    if heading and any(cells := table.columns[heading]):
        names = map_split_names(cells)
        if flags := not names and find_split_columns({heading: cells}):
            found = flags
        elif names or strict:
            found = {(heading,): [names.get(cell, "") for cell in cells]}
    found = found or find_split_columns(other_columns)
    if not found:
        return [], []
    (headings, splits), *alternatives = found.items()
    used_headings = [name for names in found for name in names]
    if any(other != splits for _, other in alternatives):
        raise InputError(
            f"In {table.path}, the columns {format_names(used_headings)} give different splits. "
            f"Choose one with {format_option('split_column')}, or pass {format_option('ignore_split', True)}."
        )
    faults = [
        Fault(
            f"row {table.row_numbers[row]}",
            f"has the split {format_names(table.columns[name][row] for name in headings)} in {format_names(headings)}",
        )
        for row in row_indices
        if not splits[row]
    ]
    raise_row_errors(table.path, faults, f"Use train, val or test, or pass {format_option('ignore_split', True)}.")
    return used_headings, splits


def apply_directory_splits(file: Path, records: list[dict[str, str]]) -> None:
    """Sets the `split` of `records` from the split directories in their paths, if there are any, in place.

    Args:
        file: The table, for error messages.
        records: The `path` and `where` of each image.

    Raises:
        InputError: If only some paths are in split directories, or the directories are cross-validation folds.
    """
    directories = [tuple(record["path"].split("/")[:-1]) for record in records]
    try:
        found = find_split_directories(set(directories))
    except InputError as error:
        raise InputError(f"In the paths of {file}: {error}") from error
    splits = {directory: found.get_split(directory) for directory in set(directories)}
    if not {"train"} < set(splits.values()) - {""}:
        return
    for record, directory in zip(records, directories, strict=True):
        record["split"] = splits[directory]
    faults = [
        Fault(record["where"], "is outside the split directories of the other rows", record["path"])
        for record in records
        if not record["split"]
    ]
    raise_row_errors(file, faults, f"Add a split column, or pass {format_option('ignore_split', True)}.")

"""A parsed table, and errors about it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from clogcd.data.index.dataset_index import make_unique_heading
from clogcd.utils.errors import Fault, InputError, format_faults

MAX_CELLS = 25_000_000
SEPARATORS = ",;\t|"
UNSAVED_FORMULA = "#UNSAVED!"  # the text of a formula cell that was never calculated
# The row number in the file, from 1, and the cells.
type Row = tuple[int, list[str]]


class UnreadableTableError(InputError):
    """A table is damaged, too large, or in an unsupported format."""


class MissingColumnError(InputError):
    """A table lacks a required `column`, so it is no label table."""

    def __init__(self, message: str, column: str = "path") -> None:
        super().__init__(message)
        self.column = column


@dataclass
class Table:
    """The cells of each column by unique heading, with the heading as written and each row's number in the file."""

    path: Path
    header: list[str]
    columns: dict[str, list[str]]
    row_numbers: list[int]

    @classmethod
    def from_rows(cls, path: Path, header: list[str], rows: Iterable[Row]) -> Table:
        """Builds the table of `path` from the `rows` below `header`, without empty rows and repeated headers."""
        rows = [(number, cells) for number, cells in rows if any(cells) and cells != header]
        check_cell_count(path, len(rows), len(header))
        columns: dict[str, list[str]] = {}
        for index, heading in enumerate(header):
            unique = make_unique_heading(heading or f"column {index + 1}", columns)
            columns[unique] = [cells[index] if index < len(cells) else "" for _, cells in rows]
        return cls(path, header, columns, [number for number, _ in rows])


def check_cell_count(path: Path, row_count: int, column_count: int) -> None:
    """Raises UnreadableTableError if the table `path` has more than `MAX_CELLS` cells."""
    if row_count * column_count > MAX_CELLS:
        raise UnreadableTableError(
            f"{path} has {row_count:,} rows and {column_count:,} columns, more than the limit of {MAX_CELLS:,} cells. "
            "Delete the columns that are not needed."
        )


def raise_row_errors(path: Path, faults: list[Fault], advice: str = "") -> None:
    """Raises an InputError that lists the `faults` in the table `path` and ends with `advice`, if there are any."""
    if faults:
        raise InputError(f"{path} has invalid rows:{format_faults(faults)}\n{advice}".rstrip())


def reject_merged_rows(table: Table, path_heading: str, is_image: Callable[[str], object]) -> None:
    """Raises InputError if several lines of one row of `table` pass `is_image` in the column `path_heading`."""
    path_index = list(table.columns).index(path_heading)
    min_cell_count = max(2, path_index + 1, len(table.header) - 1)

    def count_data_lines(cells: Iterable[str], separator: str) -> int:
        lines = (line.split(separator) for line in separator.join(cells).split("\n"))
        return sum(len(line) >= min_cell_count and bool(is_image(line[path_index].strip(' "'))) for line in lines)

    faults = [
        Fault(f"row {number}", "has a cell that contains other rows, after an unclosed quotation mark")
        for number, *cells in zip(table.row_numbers, *table.columns.values(), strict=True)
        if "\n" in "".join(cells) and any(count_data_lines(cells, separator) > 1 for separator in SEPARATORS)
    ]
    raise_row_errors(table.path, faults, "Remove the quotation mark at the start of the cell, or close it.")

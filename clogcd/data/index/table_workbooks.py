"""Reads the sheets of an .xlsx workbook, in a time that depends on their stored cells and not on their extent."""

import io
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clogcd.data.index.table_content import UNSAVED_FORMULA, Row, UnreadableTableError, check_cell_count

MAX_UNCOMPRESSED_BYTES = 500_000_000
MAX_COMPRESSION_RATIO = 100
# The text of each cell that has any, by row number and column number.
type SparseCells = dict[int, dict[int, str]]


def read_sheets(file: Path, content: bytes) -> list[list[Row]]:
    """Returns the rows of each sheet in the `content` of `file`, without empty rows and columns.

    Raises:
        UnreadableTableError: If the workbook is damaged or too large.
    """
    import openpyxl

    try:
        _check_uncompressed_size(file, content)
        with warnings.catch_warnings(action="ignore"):  # about features that openpyxl would not save
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            sheets = [_read_cells(sheet) for sheet in workbook.worksheets]
    except UnreadableTableError:
        raise
    except Exception as error:  # openpyxl does not validate, so damage raises any type
        raise UnreadableTableError(
            f"{file} is damaged, password-protected, or not an .xlsx workbook ({error}). Save it again, or as CSV."
        ) from error
    return [_remove_empty_columns(file, cells) for cells in sheets]


def _check_uncompressed_size(file: Path, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_UNCOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * len(content)):
        raise UnreadableTableError(
            f"{file} decompresses to {size / 10**6:.1f} MB. The limits are {MAX_UNCOMPRESSED_BYTES // 10**6} MB and "
            f"{MAX_COMPRESSION_RATIO} times the file's size. Copy the table to a new workbook, or save it as CSV."
        )


def _read_cells(sheet: Any) -> SparseCells:
    # `sheet.iter_rows` wraps this parser, and pads each row up to its last column, which may be the 16,384th.
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class FormulaParser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            # A formula whose saved value is "" has the type `str`.
            if cell["value"] is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNSAVED_FORMULA
            return cell

    workbook = sheet.parent
    rows: SparseCells = {}
    with sheet._get_source() as source:
        parser = FormulaParser(
            source, sheet._shared_strings, True, workbook.epoch, workbook._date_formats, workbook._timedelta_formats
        )
        for number, cells in parser.parse():
            for cell in cells:
                if cell["value"] is not None and (text := _format_cell(ReadOnlyCell(sheet, **cell))):
                    rows.setdefault(number, {})[cell["column"]] = text
    _fill_merged_cells(rows, parser.merged_cells.mergeCell if parser.merged_cells else ())
    return {number: cells for number, cells in rows.items() if set(cells.values()) != {UNSAVED_FORMULA}}


def _format_cell(cell: Any) -> str:
    """Returns `cell` as a spreadsheet displays it, on one line: 7 formatted as 000 is `007`."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        number_format = cell.number_format or ""
        return str(int(value)).zfill(len(number_format) if set(number_format) == {"0"} else 0)
    return " ".join(str(value).strip().splitlines())


def _fill_merged_cells(rows: SparseCells, merged_ranges: Iterable[Any]) -> None:
    """Repeats the value of each vertically merged cell in the `rows` that it spans, in place."""
    numbers = sorted(rows)
    for merged in merged_ranges:
        if text := rows.get(merged.min_row, {}).get(merged.min_col):
            for number in numbers[bisect_right(numbers, merged.min_row) : bisect_right(numbers, merged.max_row)]:
                rows[number][merged.min_col] = text


def _remove_empty_columns(file: Path, rows: SparseCells) -> list[Row]:
    columns = sorted(set().union(*rows.values()))
    check_cell_count(file, len(rows), len(columns))
    return [(number, [cells.get(column, "") for column in columns]) for number, cells in sorted(rows.items())]

"""Recognizes the rows of a label table that are no data: units below the header, and totals or notes at the end."""

import re
from collections.abc import Callable

from clogcd.data.index.table_content import Row

TOTAL = re.compile(r"((grand |sub)?totals?|sum|count|summe|gesamt(ergebnis)?|totale)\W*(\d+\W*)?", re.IGNORECASE)
UNIT = re.compile(r"[(\[].*[)\]]|\W*|years?|days?|[mc]m|k?g|px")
MAX_FOOTER_ROWS = 10


def remove_margin_rows(rows: list[Row], path_index: int, is_image: Callable[[str], bool]) -> list[Row]:
    """Returns `rows` without a leading row of units, and without trailing totals and notes.

    Args:
        rows: The rows below the header.
        path_index: The index of the path column.
        is_image: Whether a cell of that column names an image. Its row is always kept.
    """

    def is_footer(cells: list[str]) -> bool:
        first, *others = filter(None, cells)
        is_note = not others and (" " in first or UNIT.fullmatch(first)) and sum(first in row for _, row in rows) == 1
        return bool(is_note or TOTAL.fullmatch(first)) and not is_image("".join(cells[path_index : path_index + 1]))

    start = int(bool(rows) and all(map(UNIT.fullmatch, rows[0][1])))
    stop = len(rows)
    while stop > max(start + 1, len(rows) - MAX_FOOTER_ROWS) and is_footer(rows[stop - 1][1]):
        stop -= 1
    return rows[start:stop]

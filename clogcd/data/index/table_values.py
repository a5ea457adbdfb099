"""Rejects cells whose value was lost when the table was saved."""

import re
from collections.abc import Mapping

from clogcd.data.index.table_content import UNSAVED_FORMULA, Table, raise_row_errors
from clogcd.data.index.table_headings import is_patient_heading
from clogcd.utils.errors import Fault

# Not `1e+05`, which is how R writes exactly 100000.
ROUNDED_NUMBER = re.compile(r"\d([.,]\d+[Ee]|E)\+\d\d")


def reject_lost_values(table: Table, headings: Mapping[str, str], needs_ids: bool) -> None:
    """Raises InputError for a formula without a saved value, or an ID that was rounded to scientific notation.

    Args:
        table: The table.
        headings: The headings in use, by column.
        needs_ids: Whether patient and case IDs are read. Without their `headings`, all ID columns are checked.
    """
    id_headings = [headings[name] for name in ("patient", "case") if name in headings]
    if needs_ids and not id_headings:
        id_headings = list(filter(is_patient_heading, table.columns))
    faults = [
        Fault(f"row {number}", f"has a formula without a saved value in {heading!r}")
        for heading in dict.fromkeys([*headings.values(), *id_headings])
        for number, cell in zip(table.row_numbers, table.columns[heading], strict=True)
        if cell == UNSAVED_FORMULA
    ]
    raise_row_errors(table.path, faults, "Open the workbook in a spreadsheet program, and save it again.")
    faults = [
        Fault(f"row {number}", f"has an ID that was rounded to scientific notation in {heading!r}", cell)
        for heading in id_headings
        for number, cell in zip(table.row_numbers, table.columns[heading], strict=True)
        if ROUNDED_NUMBER.fullmatch(cell)
    ]
    raise_row_errors(table.path, faults, "Export the table again from its source, with the IDs formatted as text.")

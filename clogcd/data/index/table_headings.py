"""Finds a table's header row, and the columns that its headings denote."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from clogcd.data.index.split_names import tokenize_name
from clogcd.data.index.table_content import MissingColumnError, Row, Table
from clogcd.data.index.table_files import WORKBOOK_SUFFIXES, iterate_readings
from clogcd.utils.errors import InputError, format_names, format_option

HEADER_SEARCH_ROWS = 30
# Normalized headings. The first is the column's own name, which takes precedence.
COLUMN_NAMES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img"),
    "label": ("label", "class", "classname", "labels", "category", "diagnosis", "target"),
    "patient": ("patient", "patientid", "subject", "subjectid", "pid", "patientno", "patientnumber", "mrn"),
    "case": ("case", "caseid"),
    "split": ("split", "subset", "partition"),
    "fold": ("fold",),
}
# Headings that count only in a table that has none of `COLUMN_NAMES` for the column.
FALLBACK_NAMES = {"label": ("dx",)}
ID_WORD = re.compile(r"(image|img|file|scan|patient)?(u?id|name|path|index)")
PATIENT_HEADING = re.compile(
    r"(patient|subject|participant|person|donor|^subj|^pat|^pt)(en|s)?($|id|no|nr|num|name|code|key|uid|ref)"
    r"|(case|study|exam|lesion|slide|specimen|accession)(instance)?(u?id|no|nr|num|number)$"
)


def find_header(file: Path, user_headings: Mapping[str, str], required: Sequence[str]) -> tuple[list[str], list[Row]]:
    """Finds the header of a label table, below any title rows.

    Args:
        file: A text table or a workbook.
        user_headings: The headings that the user gave, by column.
        required: The columns that a header should have.

    Returns:
        The row that has most of the `required` headings, or else the first full row, and the rows below it.

    Raises:
        InputError: If the table is empty, or several sheets have such a header.
    """
    is_workbook = file.suffix.lower() in WORKBOOK_SUFFIXES
    candidates = []
    for reading in iterate_readings(file):
        if first_rows := list(islice(reading, HEADER_SEARCH_ROWS)):
            ranks = [_rank_header(cells, user_headings, required) for _, cells in first_rows]
            best_rank = max(ranks)
            tied = [index for index, rank in enumerate(ranks) if rank == best_rank]
            # Export details such as `File name, x` have a known heading too, but fewer words than the header.
            index = max(tied, key=lambda index: _count_words(first_rows[index][1])) if best_rank[0] else tied[0]
            candidates.append((ranks[index], first_rows[index][1], chain(first_rows[index + 1 :], reading)))
    if not candidates:
        raise MissingColumnError(f"{file} is empty.")
    best_rank, header, rows = max(candidates, key=lambda candidate: (candidate[0], sum(map(bool, candidate[1]))))
    sheet_count = sum(rank == best_rank for rank, _, _ in candidates)
    if is_workbook and sheet_count > 1:
        raise InputError(f"{file} has {sheet_count} sheets that could list the images. Merge them, or keep only one.")
    return header, list(rows)


def format_missing_column(table: Table, column: str, user_headings: Mapping[str, str], root: Path | None = None) -> str:
    """Returns the message that `table` lacks `column`. `root` is the directory that was searched for its images."""
    message = f"{table.path} has no column {user_headings.get(column, column)!r}"
    advice = f"Name the column with {format_option(f'{column}_column')}"
    if root and column not in user_headings:
        message += f", and no column that names images in {root}"
        advice += f", or their directory with {format_option('data_dir')}"
    return f"{message}; it has {format_names([heading for heading in table.header if heading][:20])}. {advice}."


def format_ambiguous_column(table: Table, column: str, headings: Sequence[str]) -> str:
    """Returns the message that each of the `headings` of `table` could be `column`."""
    return (
        f"In {table.path}, each of {format_names(headings)} could be the {column}. "
        f"Choose one with {format_option(f'{column}_column')}, or rename the others."
    )


def select_columns(
    table: Table, user_headings: Mapping[str, str], columns: Collection[str], optional: Collection[str]
) -> dict[str, str]:
    """Selects one heading for each column.

    Args:
        table: The label table.
        user_headings: The headings that the user gave, by column.
        columns: The columns to search for.
        optional: The columns in `user_headings` that `table` may lack.

    Returns:
        The heading of each of `columns` that `table` has.

    Raises:
        InputError: If several headings match one column, or one of `user_headings` is missing.
    """
    headings = {}
    for column in columns:
        found = find_columns(table, column, user_headings)
        if len(found) > 1 and column not in ("patient", "case"):
            raise InputError(format_ambiguous_column(table, column, found))
        if found:
            headings[column] = next((heading for heading in found if any(table.columns[heading])), found[0])
        elif column in user_headings and column not in optional:
            raise MissingColumnError(format_missing_column(table, column, user_headings), column)
    return headings


def find_columns(table: Table, column: str, user_headings: Mapping[str, str]) -> list[str]:
    """Returns the unique headings of `table` that could be `column`. One in `user_headings` overrides the defaults."""
    headings = list(table.columns)
    if user_headings.get(column) in headings:  # an exact match: `x`, `x (2)` or `column 3`
        return [user_headings[column]]
    return [headings[index] for index in _find_heading_indices(table.header, column, user_headings)]


def is_patient_heading(heading: str) -> bool:
    """Whether `heading` looks like that of patient, case or study IDs."""
    normalized = _normalize_heading(heading)
    return normalized in COLUMN_NAMES["patient"] + COLUMN_NAMES["case"] or bool(PATIENT_HEADING.search(normalized))


def _rank_header(cells: list[str], user_headings: Mapping[str, str], required: Sequence[str]) -> tuple[int, bool]:
    """Scores `cells` as a header: 2 for each `required` heading, and 1 for an ID heading in place of the path."""
    if len(cells) == 1 and re.search(r"[,;\t|]", cells[0]):  # the wrong separator
        return -1, False
    found = [column for column in required if _find_heading_indices(cells, column, user_headings)]
    words = (word for cell in cells if not re.search(r"\d", cell) for word in tokenize_name(cell))
    has_several_cells = sum(map(bool, cells)) > 1
    has_id = "path" not in found and has_several_cells and any(map(ID_WORD.fullmatch, words))
    return 2 * len(found) + has_id, has_several_cells


def _count_words(cells: list[str]) -> int:
    """Counts the `cells` that have a letter and no digit, as most headings do and IDs and numbers do not."""
    return sum(any(map(str.isalpha, cell)) and not any(map(str.isdigit, cell)) for cell in cells)


def _find_heading_indices(header: list[str], column: str, user_headings: Mapping[str, str]) -> list[int]:
    normalized = [_normalize_heading(cell) for cell in header]
    names = (_normalize_heading(user_headings[column]),) if column in user_headings else COLUMN_NAMES[column]
    reserved = {_normalize_heading(heading) for other, heading in user_headings.items() if other != column}
    if names[0] in normalized:
        names = names[:1]
    elif column not in user_headings and set(names).isdisjoint(normalized):
        names = FALLBACK_NAMES.get(column, ())
    return [
        index
        for index, cell in enumerate(normalized)
        if cell in names and (column in user_headings or cell not in reserved)
    ]


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold()) or heading

"""Finds and parses the tables that are stored with the images, and matches their rows to the images."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from clogcd.data.index.dataset_index import DatasetIndex
from clogcd.data.index.field_matching import FieldMatcher, is_determined_by
from clogcd.data.index.file_matching import FileMatcher, FileMatches
from clogcd.data.index.split_names import find_split_columns, parse_split_name
from clogcd.data.index.table_content import Row, Table, reject_merged_rows
from clogcd.data.index.table_files import MAX_TABLE_BYTES, WORKBOOK_SUFFIXES, is_table_name, iterate_readings
from clogcd.data.index.table_headings import HEADER_SEARCH_ROWS, find_columns, is_patient_heading
from clogcd.utils.errors import InputError
from clogcd.utils.text import get_natural_sort_key

logger = logging.getLogger("clogcd")
# The files of a run directory that list images, and their first headings.
RUN_TABLES = {
    "split.csv": ["path", "label", "group", "split"],
    "folds.csv": ["path", "label", "group", "fold"],
    "left_out.csv": ["path", "reason"],
    "subclasses.csv": ["path", "label"],
    "hard_subclasses.csv": ["path", "label", "hard"],
}


def list_table_directory(directory: Path) -> list[Path]:
    """Returns the files in `directory` if all of them are tables, and otherwise []. Text files alone may be notes."""
    tables = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if is_table_name(entry.name) and entry.is_file():
                    tables.append(Path(entry.path))
                elif not entry.name.startswith((".", "~$")):
                    return []
    except OSError:
        return []
    return tables if any(table.suffix.lower() != ".txt" or parse_split_name(table.stem) for table in tables) else []


def find_patient_column(table: Table, user_headings: Mapping[str, str] | None = None) -> str | None:
    """Returns the heading of the coarsest patient-like ID column of `table`. `user_headings` takes precedence."""
    headings = find_columns(table, "patient", user_headings or {}) or [
        heading
        for heading, cells in table.columns.items()
        if is_patient_heading(heading) and len(set(cells) - {""}) > 2 and _is_column_of_ids(heading, cells)
    ]
    return min(
        filter(lambda name: any(table.columns[name]), headings),
        key=lambda name: len(set(table.columns[name])),
        default=None,
    )


def _is_column_of_ids(heading: str, cells: list[str]) -> bool:
    return len(heading) < 40 and sum(0 < len(cell.split()) <= 2 for cell in cells) >= 0.8 * len(cells)


def find_tables(dataset_index: DatasetIndex, source: Path) -> list[Path]:
    """Returns the tables from `source` down to the images of `dataset_index`, including those in table directories."""
    prefix = dataset_index.root.relative_to(source).as_posix()
    stems: dict[str, set[str]] = {"": set()}
    for path in dataset_index.rows.path:
        if not path.startswith(("/", "../")):
            directory, _, name = f"{prefix}/{path}".removeprefix("./").rpartition("/")
            stems.setdefault(directory, set()).add(name.rpartition(".")[0])
            while (directory := directory.rpartition("/")[0]) not in stems:
                stems[directory] = set()
    tables = []
    all_stems = set().union(*stems.values())
    for directory, image_stems in stems.items():
        try:
            names = os.listdir(f"{source}/{directory}")  # noqa: PTH208 (faster than pathlib)
        except OSError:  # a table lists a missing directory, which is reported with its images
            continue
        for name in names:
            # A file with the stem of an image is that image's annotation.
            if name.rpartition(".")[0] in image_stems or name.startswith("."):
                continue
            path = source / directory / name
            if is_table_name(name) and path.is_file():
                tables.append(path)
            elif f"{directory}/{name}".lstrip("/") not in stems:
                tables += [table for table in list_table_directory(path) if table.stem not in all_stems]
    return sorted(tables, key=lambda table: (len(table.parts), get_natural_sort_key(str(table))))


def match_tables(
    file: Path, matcher: FileMatcher, field_matcher: FieldMatcher, directory: str, user_headings: Mapping[str, str]
) -> list[tuple[Table, FileMatches | None]]:
    """Returns each sheet of `file`, or its text under the best separator, with the images that it identifies.

    Args:
        file: A text table or a workbook.
        matcher: Matches cells to whole file names.
        field_matcher: Matches cells to directory names and parts of file names.
        directory: The directory of `file`, relative to the images' root.
        user_headings: The headings that the user gave, by column.

    Raises:
        InputError: If `file` names images and cannot be read.
    """
    try:
        tables = [table for rows in iterate_readings(file) if (table := _parse_table(file, rows, matcher))]
    except InputError as error:
        if _may_list_images(file, matcher, field_matcher, user_headings):
            raise InputError(f"{error} It names images and may give their patients, so it is not skipped.") from error
        return []
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        tables = sorted(tables, key=lambda table: -len(table.columns))[:1]
    found: list[tuple[Table, FileMatches | None]] = []
    for table in tables:
        headings = list(table.columns)
        if headings[: len(RUN_TABLES.get(file.name, "?"))] == RUN_TABLES.get(file.name):
            continue
        if headings[0] == "path" and "predicted" in headings[1:3]:
            continue
        path_heading = next(iter(find_columns(table, "path", user_headings)), None) if "path" in user_headings else None
        matches = matcher.match_table(table.columns, directory, headings[0] if len(headings) == 1 else path_heading)
        if matches:
            reject_merged_rows(table, matches.heading, matcher.find_candidates)
        if not matches or not (matches.ambiguous_rows or len(matches.rows_by_image) == matcher.image_count):
            table, matches = _match_by_field(table, matches, field_matcher, user_headings)
        found.append((table, matches))
    return found


def _match_by_field(
    table: Table, exact: FileMatches | None, matcher: FieldMatcher, user_headings: Mapping[str, str]
) -> tuple[Table, FileMatches | None]:
    """Matches a table of patients or splits by a part of the paths, if that finds more images than `exact`."""
    splits = find_split_columns(table.columns)
    if patient := find_patient_column(table, user_headings):
        target = table.columns[patient]
    elif splits or parse_split_name(table.path.stem):
        target = next(iter(splits.values()), [""] * len(table.row_numbers))
    else:
        return table, exact
    matches = matcher.match_table({exact.heading: table.columns[exact.heading]} if exact else table.columns, target)
    if not matches or (exact and not matches.rows_by_image.keys() > exact.rows_by_image.keys()):
        return table, exact
    # A column that varies within a key describes single images, which the table does not identify.
    required = {name for names in splits for name in names}
    columns = {
        name: cells
        if name in required or is_determined_by(cells, table.columns[matches.heading])
        else [""] * len(cells)
        for name, cells in table.columns.items()
    }
    matches.is_file_column = not is_patient_heading(matches.heading) and matches.heading != patient
    return replace(table, columns=columns), matches


def _parse_table(file: Path, reading: Iterator[Row], matcher: FileMatcher) -> Table | None:
    """Returns the table below any title rows, or None if it has one column and is not the list of a split."""
    rows = list(reading)
    first_rows = [cells for _, cells in rows[:HEADER_SEARCH_ROWS]]
    widths = [sum(map(bool, cells)) for cells in first_rows]
    if max(widths, default=0) < 2:
        if not rows or not parse_split_name(file.stem):
            return None
        return Table.from_rows(file, [""], [(number, [_select_file(cells, matcher)]) for number, cells in rows])
    # The header is the last row above the data that is about as wide as any, unless a row has a known heading.
    data_start = next((i for i, cells in enumerate(first_rows) if any(map(matcher.find_candidates, cells))), None)
    candidates = [index for index, width in enumerate(widths[:data_start]) if width > 1]
    if not candidates:
        header = [""] * max(map(len, first_rows))
        if len(header) == 2 and is_patient_heading(file.stem):  # `patients.csv` states the missing heading
            header[bool(matcher.find_candidates(first_rows[0][0]))] = file.stem.removesuffix("s")
        return Table.from_rows(file, header, rows)
    known = [index for index in candidates if any(map(is_patient_heading, first_rows[index]))]
    index = max(known or candidates, key=lambda index: widths[index] + (not first_rows[index][0]))
    return Table.from_rows(file, first_rows[index], rows[index + 1 :])


def _select_file(cells: list[str], matcher: FileMatcher) -> str:
    """Returns the image that a line of a list names. Spaces may separate it from other values: `a/1.png 0`."""
    line = next(filter(None, cells))
    words = [word for word in line.split() if not word.isdigit()]
    return next((text for text in (line, *words) if matcher.find_candidates(text)), line)


def _may_list_images(
    file: Path, matcher: FileMatcher, field_matcher: FieldMatcher, user_headings: Mapping[str, str]
) -> bool:
    """Whether the bytes of an unreadable table name images, and it has patients."""
    try:
        with file.open("rb") as stream:
            text = stream.read(MAX_TABLE_BYTES // 10).replace(b"\0", b"").decode("latin-1")
    except OSError:
        logger.warning("Cannot open %s; any patient IDs in it are not used.", file)
        return False
    if text.startswith("PK"):
        logger.warning("Cannot read %s; any patient IDs in it are not used. Save it as .xlsx.", file)
        return False
    cells = {cell.strip(" \xff\xfe") for cell in re.split(r"[\x00-\x1f,;|\"]", text)}
    has_patients = any(is_patient_heading(cell) or cell in user_headings.values() for cell in cells if len(cell) < 40)
    if not any(matcher.find_candidates(cell) for cell in cells if not cell.isdigit()):
        return has_patients and field_matcher.covers_images(cells)
    if has_patients:
        return True
    logger.warning("Cannot read %s, which names images; it is not used. Save it as 'CSV UTF-8' or as .xlsx.", file)
    return False

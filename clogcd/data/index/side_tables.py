"""Joins the tables that are stored with the images, such as `metadata.csv`, to a `DatasetIndex`."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from clogcd.data.index.dataset_index import DatasetIndex, make_unique_heading
from clogcd.data.index.field_matching import FieldMatcher, is_identifier_heading
from clogcd.data.index.file_matching import FileMatcher, FileMatches
from clogcd.data.index.side_table_search import find_patient_column, find_tables, match_tables
from clogcd.data.index.split_names import map_split_names, parse_split_name
from clogcd.data.index.table_content import Table
from clogcd.data.index.table_headings import find_columns, is_patient_heading
from clogcd.data.index.table_splits import read_splits
from clogcd.data.index.table_values import reject_lost_values
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.text import normalize_text

logger = logging.getLogger("clogcd")
PERSON_WORD = re.compile(r"patient|subj|participant|person|donor", re.IGNORECASE)
# The other words that the name of a list of held-out images may have, unlike `blood_test.csv`.
LIST_WORD = re.compile(r"lists?|labels?|ids?|(file)?names?|meta(data)?|annotations?|ground|truth|gt|official|df")


def join_side_tables(
    dataset_index: DatasetIndex,
    source: Path,
    user_headings: Mapping[str, str],
    columns: Collection[str],
    labeled: bool = True,
    main_table: Path | None = None,
    label_tables: Collection[Path] = (),
) -> DatasetIndex:
    """Adds the columns of every table that identifies images of `dataset_index`, in place.

    Args:
        dataset_index: The images.
        source: The data set's directory. Tables are read in each directory from it down to the images.
        user_headings: The headings that the user gave for `columns`.
        columns: The columns of `DatasetIndex.rows` that may be filled.
        labeled: Whether the index is for training; if not, unusable tables and splits are skipped.
        main_table: The table that `dataset_index` was read from.
        label_tables: Further tables that it was read from.

    Returns:
        `dataset_index`.

    Raises:
        InputError: If no table has a `user_headings` column, or a table with patients or a split cannot be joined.
    """
    files = [file for file in find_tables(dataset_index, source) if file not in (main_table, *label_tables)]
    join = _TableJoin(dataset_index, user_headings, columns, labeled)
    matcher = FileMatcher(list(dataset_index.rows.path), list(dataset_index.rows.label)) if files else None
    field_matcher = FieldMatcher(list(dataset_index.rows.path), list(dataset_index.rows.label))
    unmatched = []
    for file in files:
        assert matcher
        directory = file.parent.relative_to(dataset_index.root).as_posix() if dataset_index.root in file.parents else ""
        try:
            for table, matches in match_tables(file, matcher, field_matcher, directory, user_headings):
                if matches:
                    join.add_table(table, matches)
                else:
                    unmatched.append(table)
        except InputError as error:
            if labeled:
                raise
            logger.warning("%s", error)
    has_patients = any(join.values["patient"]) or any(
        map(PERSON_WORD.search, [*dataset_index.metadata, *join.metadata])
    )
    if labeled and "patient" in columns and not has_patients:
        for table in unmatched:
            _check_unmatched_table(table)
    join.add_split_lists()
    if missing := [name for name in user_headings if name in columns and name not in join.used_names]:
        option = format_option(f"{missing[0]}_column")
        raise InputError(
            f"No table that lists the images of {source} has a column {user_headings[missing[0]]!r} "
            f"({option}). Their columns: {format_names([*dataset_index.metadata, *join.metadata]) or 'none'}."
        )
    return join.update_index()


class _TableJoin:
    """Accumulates the tables' cells by image index."""

    def __init__(
        self, dataset_index: DatasetIndex, user_headings: Mapping[str, str], columns: Collection[str], labeled: bool
    ) -> None:
        self.dataset_index, self.user_headings, self.labeled = dataset_index, user_headings, labeled
        self.columns = [name for name in columns if name in ("patient", "case", "split") or name in user_headings]
        self.values = {name: list(dataset_index.rows[name]) for name in dataset_index.rows}
        self.metadata: dict[str, dict[int, str]] = {}
        self.used_names: set[str] = set()
        self.has_split = False
        self.split_lists: list[tuple[Table, FileMatches]] = []

    def add_table(self, table: Table, matches: FileMatches) -> None:
        user_headings = {
            name: heading
            for name, heading in self.user_headings.items()
            if find_columns(table, name, self.user_headings)
        }
        roles = {name: found[0] for name in self.columns if (found := find_columns(table, name, self.user_headings))}
        reject_lost_values(table, roles, "patient" in self.columns)
        self.used_names.update(user_headings)
        unused = {name: cells for name, cells in table.columns.items() if name not in roles.values()}
        if matches.is_file_column:
            for heading in (matches.heading, *matches.other_headings):
                unused.pop(heading, None)
        splits: list[str] = []
        if "split" in self.columns and self.labeled:
            image_rows = sorted({row for rows in matches.rows_by_image.values() for row in rows})
            headings, splits = read_splits(table, roles.get("split"), unused, image_rows, "split" in user_headings)
            unused = {name: cells for name, cells in unused.items() if name not in headings}
            if not splits and parse_split_name(table.path.stem):
                self.split_lists.append((table, matches))
            if not splits and "split" in roles:
                unused[roles["split"]] = table.columns[roles["split"]]
        critical_columns = [cells for name, cells in table.columns.items() if _is_grouping(name, roles)] + [splits]
        self._check_unambiguous(table, matches, [cells for cells in critical_columns if any(cells)])

        if matches.ambiguous_rows:
            logger.warning(
                "%d rows of %s match several images, and are not used.", len(matches.ambiguous_rows), table.path
            )

        def select_values(cells: list[str]) -> dict[int, str]:
            values = {image: next(filter(None, map(cells.__getitem__, rows)), "") for image, rows in by_image.items()}
            return {image: value for image, value in values.items() if value}

        by_image = matches.rows_by_image
        for name in ("patient", "case", "fold"):
            if name in roles:
                self._add_identifiers(name, roles[name], select_values(table.columns[roles[name]]))
        if "label" in roles:
            self._check_labels(table, roles["label"], select_values(table.columns[roles["label"]]))
        if splits:
            self._add_splits(table, matches, select_values(splits))
        for heading, cells in unused.items():
            values = select_values(cells)
            if any(value != self.values["label"][image] for image, value in values.items()):
                self._add_metadata(heading, values)

    def add_split_lists(self) -> None:
        """Assigns the split that a table's name states, as in `test_list.txt`, unless that split is already given."""
        splits = map_split_names(table.path.stem for table, _ in self.split_lists)
        existing_splits = set(self.values["split"])
        lists = [
            (table, matches) for table, matches in self.split_lists if splits[table.path.stem] not in existing_splits
        ]
        if "train" not in splits.values():
            lists = [(table, matches) for table, matches in lists if self._is_held_out_list(table, matches)]
        if all(splits[table.path.stem] == "train" for table, _ in lists):
            return
        for table, matches in lists:
            split = splits[table.path.stem]
            advice = f", or pass {format_option('ignore_split', True)}"
            self._check_unambiguous(table, matches, [[split] * len(table.row_numbers)], advice)
            self._add_splits(table, matches, dict.fromkeys(matches.rows_by_image, split))

    def _is_held_out_list(self, table: Table, matches: FileMatches) -> bool:
        name = parse_split_name(table.path.stem)
        is_subset = len(matches.rows_by_image) < len(self.values["path"])
        return is_subset and name is not None and all(map(LIST_WORD.fullmatch, name.qualifiers))

    def update_index(self) -> DatasetIndex:
        rows = self.dataset_index.rows
        if self.has_split and (count := self.values["split"].count("")):
            logger.warning("No table gives a split for %d images; they are training images.", count)
            self.values["split"] = [split or "train" for split in self.values["split"]]
        for name in ("patient", "case", "split", "fold"):
            rows[name] = pd.Series(self.values[name], dtype=object)
        for heading, values in self.metadata.items():
            cells = pd.Series([values.get(image, "") for image in range(len(rows))], dtype=object)
            self.dataset_index.metadata[make_unique_heading(heading, self.dataset_index.metadata)] = cells
        return self.dataset_index

    def _check_unambiguous(
        self, table: Table, matches: FileMatches, columns: list[list[str]], advice: str = ""
    ) -> None:
        paths = self.values["path"]
        for cells in columns:
            for row, images in matches.ambiguous_rows.items():
                if cells[row]:
                    raise InputError(
                        f"In {table.path}, {matches.heading!r} of row {table.row_numbers[row]} matches several images: "
                        f"{format_names(paths[image] for image in sorted(images)[:3])}. Write relative paths in that "
                        f"column, add a column with the class, or move the table out of the data set{advice}."
                    )
            for image, rows in matches.rows_by_image.items():
                if len(rows) > 1 and len({normalize_text(cells[row]) for row in rows} - {""}) > 1:
                    raise InputError(
                        f"In {table.path}, the rows {', '.join(str(table.row_numbers[row]) for row in rows[:5])} give "
                        f"{paths[image]!r} different values ({format_names(cells[row] for row in rows[:5])}). "
                        "Correct them, or move the table out of the data set."
                    )

    def _add_identifiers(self, name: str, heading: str, values: dict[int, str]) -> None:
        current, headings = self.values[name], self.dataset_index.headings
        if not values:
            return
        if (
            name in self.user_headings and name in headings and headings[name] != heading
        ):  # the named column comes first
            self._add_metadata(headings.pop(name), {image: value for image, value in enumerate(current) if value})
            current[:] = [""] * len(current)
        if any(current[image] not in ("", value) for image, value in values.items()):
            self._add_metadata(heading, values)
            return
        for image, value in values.items():
            current[image] = value
        if name != "fold":
            headings.setdefault(name, heading)

    def _add_splits(self, table: Table, matches: FileMatches, splits: dict[int, str]) -> None:
        current = self.values["split"]
        self.has_split |= bool(splits)
        for image, split in splits.items():
            # A validation set is often a subset of the training set.
            if current[image] and current[image] != split and {current[image], split} != {"train", "val"}:
                raise InputError(
                    f"Row {table.row_numbers[matches.rows_by_image[image][0]]} of {table.path} assigns "
                    f"{self.values['path'][image]!r} to {split}, but its directory or another table assigns it to "
                    f"{current[image]}. Correct one of them, or pass {format_option('ignore_split', True)}."
                )
            current[image] = "val" if current[image] == "val" else split

    def _check_labels(self, table: Table, heading: str, labels: dict[int, str]) -> None:
        pairs = {(label, self.values["label"][image]) for image, label in labels.items()}
        if self.labeled and not len(pairs) == len(dict(pairs)) == len({directory for _, directory in pairs}):
            raise InputError(
                f"The column {heading!r} ({format_option('label_column')}) of {table.path} differs from the class "
                f"directories. To use it, pass the table itself: {format_option('dataset', str(table.path))}."
            )

    def _add_metadata(self, heading: str, values: dict[int, str]) -> None:
        """Extends the column `heading`, as each class may have its own table, unless the values conflict."""
        if any(self.metadata.get(heading, {}).get(image, value) != value for image, value in values.items()):
            heading = make_unique_heading(heading, self.metadata)
        self.metadata.setdefault(heading, {}).update(values)


def _is_grouping(heading: str, roles: Mapping[str, str]) -> bool:
    return heading in (roles.get("patient"), roles.get("case")) or is_patient_heading(heading)


def _check_unmatched_table(table: Table) -> None:
    """Rejects a table that matches no image, if it assigns images, studies or the like to patients."""
    heading = find_patient_column(table)
    if not heading:
        return
    patients = [cell for cell in table.columns[heading] if cell]
    has_other_ids = any(
        any(cells) and (is_identifier_heading(name) or _is_unique_code(cells))
        for name, cells in table.columns.items()
        if name != heading
    )
    if has_other_ids or len(set(patients)) < len(patients):
        raise InputError(
            f"{table.path} has the patient column {heading!r}, but no column that identifies the images, so its "
            "patients cannot be kept in one split. Add a column of file names, or move the table out of the data set."
        )


def _is_unique_code(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(re.fullmatch(r"(?=.*[A-Za-z])(?=.*\d{3})\S+", cell) for cell in cells)

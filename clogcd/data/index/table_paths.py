"""Finds the image file that each cell of a label table names: by its path, its file name or its ID."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from clogcd.data.decoding.formats import IMAGE_SUFFIXES
from clogcd.data.index.directories import find_images
from clogcd.data.index.field_matching import is_identifier_heading
from clogcd.data.index.file_matching import FILE_SUFFIX, normalize_path, strip_suffix
from clogcd.data.index.split_names import parse_split_name
from clogcd.data.index.table_content import Table, raise_row_errors
from clogcd.utils.errors import Fault, InputError, format_names, format_option
from clogcd.utils.text import normalize_class_name

SAMPLE_SIZE = 200


def has_image_suffix(name: str) -> bool:
    """Whether `name` ends with the suffix of an image format."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def normalize_cell_paths(cells: Iterable[str]) -> list[str]:
    """Returns `cells` with forward slashes, and without `./` or repeated slashes."""
    return [cell and posixpath.normpath(cell.replace("\\", "/")) for cell in cells]


class PathResolver:
    """Resolves table cells to the files below `root`. Each directory is listed once, and only if needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._file_names: dict[str, set[str]] = {}

    def resolve_paths(self, table: Table, paths: list[str], contexts: Collection[Sequence[str]]) -> list[str]:
        """Replaces each of `paths` by the file that it names.

        Args:
            table: The table of `paths`, for error messages.
            paths: The normalized path or ID of each row.
            contexts: The columns, such as the labels, whose cells may name a directory above their row's file.

        Returns:
            The path of each row, relative to `root`. One that matches no file is unchanged.

        Raises:
            InputError: If a path matches several files.
        """
        if not (matches := self._find_matches(set(paths) - {""})):
            return paths
        resolved, faults = list(paths), []
        for index, path in enumerate(paths):
            if not (files := matches.get(path)):
                continue
            for cells in contexts if len(files) > 1 else ():
                files = [file for file in files if _is_in_directory(file, cells[index])] or files
            resolved[index] = files[0]
            if len(files) > 1:
                location = f"row {table.row_numbers[index]}"
                faults.append(Fault(location, "matches several files", f"{path!r} is {format_names(files[:3])}"))
        advice = f"Write each file's path in the table, or pass the images' directory as {format_option('data_dir')}."
        raise_row_errors(table.path, faults, advice)
        return resolved

    def is_file_column(self, heading: str, cells: Sequence[str]) -> bool:
        """Whether the `cells` under `heading` are mostly distinct, and name files more than by coincidence."""
        sample = _sample_paths(cells)
        if not sample or 4 * len(set(cells)) < len(cells):
            return False
        found = [path for path, files in self._find_matches(sample).items() if files]
        found += filter(self._exists, sample)
        if all(map(str.isdigit, found)):  # ages and counters equal some numeric stems
            return is_identifier_heading(heading) and len(found) >= 0.9 * len(sample)
        return len(found) >= 0.1 * len(sample)  # the user may have only a part of the images

    def is_image(self, cell: str, column: Sequence[str]) -> bool:
        """Whether `cell` is the name of an image, or the ID of one that exists where those of its `column` do."""
        (path,) = normalize_cell_paths([cell])
        if not path or has_image_suffix(path) or self._exists(path):
            return bool(path)
        return bool(self._find_matches(_sample_paths(column) | {path})[path])

    def _exists(self, path: str) -> bool:
        """Whether the normalized `path` is exactly that of a file."""
        directory, separator, name = path.rpartition("/")
        return name in self._list_directory(directory + separator)

    def _find_matches(self, paths: set[str]) -> dict[str, list[str]]:
        """Returns the files that each of `paths` may name, except for those that exist as written."""
        missing = [path for path in paths if not self._exists(path)]
        prefixes = {"".join(path.rpartition("/")[:2]) for path in missing}
        siblings = _NameIndex(
            prefix + name for prefix in prefixes for name in self._list_directory(prefix) if has_image_suffix(name)
        )
        matches = {path: siblings.find_files(path) for path in missing}
        unmatched = [path for path in missing if not matches[path]]
        # If most files are where the table says, the others are missing, and a namesake elsewhere is another image.
        if 2 * len(unmatched) > len(paths):
            for path in unmatched:
                if not path.startswith(("/", "../")):
                    matches[path] = self._all_images.find_files(path, in_any_directory="/" not in path)
        return matches

    def _list_directory(self, prefix: str) -> set[str]:
        if prefix not in self._file_names:
            try:
                with os.scandir(self.root / prefix) as entries:
                    self._file_names[prefix] = {entry.name for entry in entries if not entry.is_dir()}
            except OSError, ValueError:  # reported with the images, as missing files
                self._file_names[prefix] = set()
        return self._file_names[prefix]

    @cached_property
    def _all_images(self) -> _NameIndex:
        try:
            return _NameIndex(find_images(self.root, Counter()))
        except OSError as error:
            raise InputError(
                f"The table's images are not directly in {self.root}, and searching it failed: {error}. "
                f"Pass their directory as {format_option('data_dir')}."
            ) from error


class _NameIndex:
    """An index of `files` by name and by stem, in any letter case or Unicode form."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for file in sorted(files):
            directory, _, name = normalize_path(file).rpartition("/")
            # The last stem also lacks the leading zeros that spreadsheets drop.
            for key in {name, FILE_SUFFIX.sub("", name), strip_suffix(name)}:
                self._files[key].append((directory, file))

    def find_files(self, path: str, in_any_directory: bool = False) -> list[str]:
        """Returns the files that have the name or stem of `path`, in its directory or `in_any_directory`."""
        directory, _, name = normalize_path(path).rpartition("/")
        files = [file for parent, file in self._files.get(name, ()) if in_any_directory or parent == directory]
        if len(files) > 1:  # `7` names `7.png` rather than `007.png`
            return [file for file in files if f"/{path}." in f"/{file}."] or files
        return files


def _sample_paths(cells: Sequence[str]) -> set[str]:
    return set(normalize_cell_paths(cells[:: max(1, len(cells) // SAMPLE_SIZE)])) - {""}


def _is_in_directory(file: str, context: str) -> bool:
    """Whether a directory above `file` has the name `context`, or denotes that split."""
    return any(
        normalize_class_name(name) == normalize_class_name(context)
        or ((parsed := parse_split_name(name)) is not None and parsed.split == context)
        for name in file.split("/")[:-1]
    )

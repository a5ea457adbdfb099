"""Matches table cells to image files by relative path, file name or stem."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from clogcd.utils.text import normalize_class_name

FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$")
FILE_HEADING = re.compile(r"image|img|file|path|scan|slice|tile|patch|photo|pic|^(id|name|no|number)$")


@dataclass
class FileMatches:
    """The images that one column identifies: table row indices by image index, and the rows that fit several."""

    heading: str
    rows_by_image: dict[int, list[int]]
    ambiguous_rows: dict[int, set[int]]
    other_headings: list[str] = field(default_factory=list)  # further file columns, as in one column per view
    is_file_column: bool = True  # False if the key is a group's ID, which is joined like any other column


class FileMatcher:
    """An index of image `paths` by stem, and by the directories and `labels` that distinguish equal stems."""

    def __init__(self, paths: Sequence[str], labels: Sequence[str]) -> None:
        self.image_count = len(paths)
        self._directories: list[str] = []
        self._names: list[str] = []
        self._by_stem: dict[str, set[int]] = defaultdict(set)
        self._by_context: dict[str, set[int]] = defaultdict(set)
        for index, (path, label) in enumerate(zip(paths, labels, strict=True)):
            directory, _, name = normalize_path(path).rpartition("/")
            self._directories.append(directory)
            self._names.append(name)
            self._by_stem[strip_suffix(name)].add(index)
            for context in (*directory.split("/"), label):
                self._by_context[normalize_class_name(context)].add(index)
        self._by_context.pop("", None)

    def find_candidates(self, cell: str) -> set[int]:
        """Returns the indices of the images that have the stem of `cell`, in any directory."""
        name = normalize_path(cell).rpartition("/")[2]
        return self._by_stem.get(name) or self._by_stem.get(strip_suffix(name)) or set()

    def match_table(
        self, columns: Mapping[str, Sequence[str]], directory: str = "", heading: str | None = None
    ) -> FileMatches | None:
        """Finds the column that identifies the most images.

        Args:
            columns: The cells of each column, by heading.
            directory: The table's directory relative to the images' root; images below it are preferred.
            heading: The column to use, instead of the best one.

        Returns:
            The matches of that column and of the file columns that name other images, or None if there are none.
        """
        ranked, file_columns = [], []
        for name in [heading] if heading else columns:
            values = set(columns[name]) - {""}
            matched = [value for value in values if self.find_candidates(value)]
            if not matched:
                continue
            matches = self._match_column(columns, name, directory)
            is_file_heading = bool(heading or FILE_HEADING.search(normalize_class_name(name)))
            # Ages, counters and class names equal some stems by coincidence.
            is_coincidental = all(re.fullmatch(r"[\d.]+|[^\d./]+", value) for value in matched)
            is_key = len(matches.rows_by_image) >= 0.9 * max(len(columns[name]), len(self._names))
            if is_file_heading or not is_coincidental or is_key:
                ranked.append(((is_file_heading or not is_coincidental, len(matches.rows_by_image)), matches))
            if not is_coincidental:
                file_columns.append(matches)
        if not ranked:
            return None
        best = max(ranked, key=lambda item: item[0])[1]
        for other in file_columns:
            if other is not best and other.rows_by_image and best.rows_by_image.keys().isdisjoint(other.rows_by_image):
                best.rows_by_image |= other.rows_by_image
                best.ambiguous_rows |= other.ambiguous_rows
                best.other_headings.append(other.heading)
        return best

    def _match_column(self, columns: Mapping[str, Sequence[str]], heading: str, directory: str) -> FileMatches:
        candidates = {row: found for row, cell in enumerate(columns[heading]) if (found := self.find_candidates(cell))}
        context_columns = [
            cells for name, cells in columns.items() if name != heading and self._is_context(cells, candidates)
        ]
        table_contexts = normalize_path(directory).split("/")
        matches = FileMatches(heading, {}, {})
        best_scores: dict[int, int] = {}
        for row, images in candidates.items():
            *contexts, name = normalize_path(columns[heading][row]).split("/")
            cell_directory = "/".join(contexts)
            contexts += [*table_contexts, *(cells[row] for cells in context_columns)]
            score = 0
            for members in sorted(
                filter(None, (self._by_context.get(normalize_class_name(text)) for text in contexts)), key=len
            ):
                if narrowed := images & members:
                    images, score = narrowed, score + 1
            if 1 < len(images) <= 100:
                exact = (cell_directory, f"{normalize_path(directory)}/{cell_directory}".strip("/"))
                images = {image for image in images if self._directories[image] in exact and cell_directory} or images
                images = {image for image in images if self._names[image] == name} or images
            if len(images) > 100 or len({self._directories[image] for image in images}) > 1:
                matches.ambiguous_rows[row] = images
                continue
            for image in images:
                # The row of `a/1.png` displaces that of an absent `b/1.png`.
                if score > best_scores.get(image, -1):
                    best_scores[image], matches.rows_by_image[image] = score, []
                if score == best_scores[image]:
                    matches.rows_by_image[image].append(row)
        return matches

    def _is_context(self, cells: Sequence[str], candidates: dict[int, set[int]]) -> bool:
        """Whether `cells` name a label or directory of their row's image."""
        rows = list(candidates)[:: max(1, len(candidates) // 200)]
        fitting = sum(
            not candidates[row].isdisjoint(self._by_context.get(normalize_class_name(cells[row]), set()))
            for row in rows
        )
        known = sum(normalize_class_name(cells[row]) in self._by_context for row in rows)
        return fitting > 0 and known >= 0.8 * len(rows) and fitting >= 0.5 * len(rows)


def normalize_path(path: str) -> str:
    """Returns `path` in lowercase, composed Unicode and forward slashes."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


def strip_suffix(name: str) -> str:
    """Removes the suffix of `name`, and the leading zeros that spreadsheets drop from a number."""
    stem = FILE_SUFFIX.sub("", name)
    return stem.lstrip("0") or "0" if stem.isdigit() else stem

"""Matches table cells to a directory name or to a part of the images' stems, such as `100` to `img_100.png`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from clogcd.data.index.file_matching import FileMatches, normalize_path, strip_suffix
from clogcd.data.index.split_names import tokenize_name
from clogcd.data.index.table_headings import is_patient_heading

MAX_FIELDS = 6
MIN_COVERAGE = 0.9
FIELD = re.compile(r"[^\W_]+")
ID_WORD = re.compile(
    r"(image|img|file|scan|series|sop)?(u?id|no|nr|num|number|name|path)|images?|img|file|scan|study|exam|accession"
    r"|series|slide|lesion|specimen|sample"
)
# The kind of path component, and the indices in it.
type Position = tuple[str, int, int]


def is_identifier_heading(heading: str) -> bool:
    """Whether `heading` looks like that of file names or of IDs of any kind."""
    return is_patient_heading(heading) or any(map(ID_WORD.fullmatch, tokenize_name(heading)[-1:]))


def is_determined_by(cells: Sequence[str], keys: Sequence[str]) -> bool:
    """Whether rows with equal `keys` have equal `cells`, apart from empty ones."""
    pairs = {(key, cell) for key, cell in zip(keys, cells, strict=True) if key and cell}
    return len(pairs) == len(dict(pairs))


class FieldMatcher:
    """A lazy index of images by the text at each position of their `paths`, other than their `labels`."""

    def __init__(self, paths: Sequence[str], labels: Sequence[str]) -> None:
        self._paths, self._labels = paths, labels

    @cached_property
    def _index(self) -> dict[Position, dict[str, list[int]]]:
        index: dict[Position, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for image, path in enumerate(self._paths):
            *directories, name = normalize_path(path).split("/")
            for depth, directory in enumerate(reversed(directories)):
                if directory != normalize_path(self._labels[image]):
                    index["directory", depth, 0]["_".join(_split_fields(directory))].append(image)
            fields = _split_fields(strip_suffix(name))
            for start, field in enumerate(fields[:MAX_FIELDS]):
                for stop in range(start + 1, min(len(fields), MAX_FIELDS) + 1):
                    index["fields", start, stop]["_".join(fields[start:stop])].append(image)
                if number := re.fullmatch(r"\D*0*(\d+)\D*", field):
                    index["number", start, 0][number[1]].append(image)
            index["last field", 0, 0]["".join(fields[-1:])].append(image)
        return index

    def covers_images(self, cells: Iterable[str]) -> bool:
        """Whether `cells` hold the text that nearly all images have at one position, and it has several values."""
        keys = set(map(_make_key, cells)) - {""}
        matches = ([images[key] for key in keys & images.keys()] for images in self._index.values())
        return any(len(found) > 2 and sum(map(len, found)) >= MIN_COVERAGE * len(self._paths) for found in matches)

    def match_table(self, columns: Mapping[str, Sequence[str]], target: Sequence[str]) -> FileMatches | None:
        """Finds the column and position that identify the most images. A row may match several.

        Args:
            columns: The cells of each candidate key column, by heading.
            target: The cells to assign to the images, such as the patients; a key must determine them.

        Returns:
            The matches, or None if there are none, or equally good ones assign `target` differently.
        """
        ranked = []
        for heading, cells in columns.items():
            keys = [_make_key(cell) for cell in cells]
            if not is_determined_by(target, keys):
                continue
            rows = defaultdict(list)
            for row, key in enumerate(keys):
                if key:
                    rows[key].append(row)
            for position, images in self._index.items():
                found = {key: images[key] for key in rows.keys() & images.keys()}
                if self._is_key(heading, position, found, rows):
                    by_image = {image: rows[key] for key, members in found.items() for image in members}
                    ranked.append(((len(by_image), len(found)), FileMatches(heading, by_image, {})))
        best_rank = max((rank for rank, _ in ranked), default=None)
        best = [matches for rank, matches in ranked if rank == best_rank]
        assignments = {frozenset((i, target[rows[0]]) for i, rows in each.rows_by_image.items()) for each in best}
        return best[0] if len(assignments) == 1 else None

    def _is_key(self, heading: str, position: Position, found: dict[str, list[int]], keys: Collection[str]) -> bool:
        """Whether the images `found` for some of a column's `keys` are too many to be a coincidence."""
        if len(found) < 2:
            return False
        image_fraction, key_fraction = sum(map(len, found.values())) / len(self._paths), len(found) / len(keys)
        if not all(key.isdigit() for key in found):
            is_identifier = is_identifier_heading(heading) or all(re.search(r"\d{3}", key) for key in found)
            is_covered = is_identifier and (image_fraction >= 0.5 or key_fraction >= MIN_COVERAGE)
        elif min(map(len, found)) < 3:  # counters, which may restart in each class
            is_covered = is_identifier_heading(heading) and min(image_fraction, key_fraction) >= MIN_COVERAGE
            is_covered &= all(len({self._labels[image] for image in images}) == 1 for images in found.values())
        else:
            is_covered = image_fraction >= MIN_COVERAGE
        return is_covered and (position[0] == "directory" or not any(map(self._repeats_across_classes, found.values())))

    def _repeats_across_classes(self, images: list[int]) -> bool:
        names = [self._paths[image].rpartition("/")[2] for image in images]
        return not is_determined_by([self._labels[image] for image in images], names)


def _split_fields(text: str) -> list[str]:
    return [field.lstrip("0") or "0" if field.isdigit() else field for field in FIELD.findall(text)]


def _make_key(cell: str) -> str:
    return "_".join(_split_fields(strip_suffix(normalize_path(cell).rpartition("/")[2].removesuffix(".0"))))

"""Builds the index of a data set from class directories."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from clogcd.data.decoding.formats import is_image_file
from clogcd.data.index.dataset_index import COLUMNS, DatasetIndex
from clogcd.data.index.layouts import Layout, infer_layout
from clogcd.data.index.mask_pixels import find_masks_by_pixels
from clogcd.data.index.masks import MaskSearch, find_masks, is_mask_name
from clogcd.data.index.side_table_search import list_table_directory
from clogcd.data.index.side_tables import join_side_tables
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.text import get_natural_sort_key

LABEL_TABLE_NAMES = ("labels.csv", "labels.tsv", "labels.xlsx")


def find_images(root: Path, ignored_counts: Counter[str]) -> list[str]:
    """Returns the relative paths of the images below `root`, in any format, and counts the rest in `ignored_counts`."""
    return _scan_images(root, ignored_counts)[0]


def find_table(directory: Path) -> Path | None:
    """Returns the label table in `directory` or in a chain of single subdirectories, if there is one.

    Raises:
        InputError: If one directory has several label tables.
    """
    tables = sorted(path for path in directory.iterdir() if path.name.lower() in LABEL_TABLE_NAMES)
    if len(tables) > 1:
        raise InputError(
            f"{directory} contains the tables {format_names(tables)}. Pass one as {format_option('dataset')}."
        )
    if tables:
        return tables[0]
    subdirectories = _list_subdirectories(directory)
    subdirectories = [name for name in subdirectories if not is_mask_name(name)] or subdirectories
    return find_table(directory / subdirectories[0]) if len(subdirectories) == 1 else None


def index_directory(
    root: Path,
    labeled: bool = True,
    *,
    user_headings: Mapping[str, str] | None = None,
    columns: Collection[str] = COLUMNS,
    source: Path | None = None,
) -> DatasetIndex:
    """Lists the images in class directories, with any split directories, patient directories and tables.

    Args:
        root: The directory to list.
        labeled: Whether every image needs a class. If not, an ambiguous layout gives empty labels.
        user_headings: The headings that the user gave for `columns`, in tables beside the images.
        columns: The columns of `DatasetIndex.rows` that such tables may fill.
        source: An ancestor of `root` from which tables are searched; by default, `root`.

    Returns:
        The images, without masks.

    Raises:
        InputError: If there are no classes, a class is empty, or the layout or a table is ambiguous.
    """
    ignored_counts: Counter[str] = Counter()
    paths, search = _scan_images(root, ignored_counts)
    if not paths:
        raise InputError(f"There are no images in {root}.")
    directories = [tuple(path.split("/")[:-1]) for path in paths]
    advice = f"write a label table: `clogcd audit --dataset {root} --template labels.csv` creates one."
    if labeled and search.undecided_directories:
        raise InputError(
            f"In {root}, {search.undecided_directories[0]!r} could hold masks or a class, and the file names do not "
            f"decide it. Name it `masks` if it holds masks. If it is a class, rename it or {advice}"
        )
    try:
        layout = infer_layout(dict.fromkeys(directories), ignore_split="split" not in columns)
    except InputError as error:
        if labeled:
            raise InputError(f"The layout of {root} is ambiguous. {error} To state the classes, {advice}") from error
        layout = Layout()
    records = [
        {"path": path, **layout.records.get(directory, {})}
        for path, directory in zip(paths, directories, strict=True)
        if not labeled or directory in layout.records
    ]
    if not records:
        raise InputError(f"The images in {root} are in no class directories. Create one for each class, or {advice}")
    if len(records) < len(paths):
        ignored_counts["images outside the class directories"] = len(paths) - len(records)
    if labeled:
        _check_empty_classes(root, layout, search.directory_names)
    dataset_index = DatasetIndex.from_records(root, records, ignored_counts, headings=layout.headings)
    return join_side_tables(dataset_index, source or root, user_headings or {}, columns, labeled)


def _scan_images(root: Path, ignored_counts: Counter[str]) -> tuple[list[str], MaskSearch]:
    image_paths: list[str] = []
    other_files: list[str] = []

    def scan_directory(directory: str, prefix: str, ancestors: frozenset[str]) -> None:
        real_path = os.path.realpath(directory)
        if real_path in ancestors:  # a symlink cycle
            return
        for entry in [entry for entry in os.scandir(directory) if not _is_ignored_file(entry.name)]:
            if entry.is_dir():
                scan_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
            else:
                (image_paths if is_image_file(directory, entry.name) else other_files).append(prefix + entry.name)

    scan_directory(str(root), "", frozenset())
    search = find_masks(image_paths, other_files)
    remaining = [path for path in image_paths if path not in search.masks]
    label_maps = find_masks_by_pixels(root, remaining)
    search.masks |= label_maps
    search.directory_names = {name for path in label_maps for name in path.split("/")[:-1]}
    search.undecided_directories = [
        directory
        for directory in search.undecided_directories
        if any(path.startswith(f"{directory}/") and path not in search.masks for path in remaining)
    ]
    ignored_counts += Counter({"files that are not images": len(other_files), "masks": len(search.masks)})
    return sorted((path for path in image_paths if path not in search.masks), key=get_natural_sort_key), search


def _check_empty_classes(root: Path, layout: Layout, mask_directories: Collection[str]) -> None:
    used = {name for directory in layout.records for name in directory}.union(mask_directories)
    for parent in sorted(layout.class_parents):
        directory = root.joinpath(*parent)
        unused = [name for name in _list_subdirectories(directory) if name not in used and not is_mask_name(name)]
        if empty := [name for name in unused if not list_table_directory(directory / name)]:
            raise InputError(
                f"The class {format_names(empty)} in {directory} has no images. Add some, or remove the directory."
            )


def _list_subdirectories(directory: Path) -> list[str]:
    return sorted(entry.name for entry in os.scandir(directory) if entry.is_dir() and not _is_ignored_file(entry.name))


def _is_ignored_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "@eadir", "thumbs.db", "desktop.ini")

"""Selects the reader for the `dataset` setting: a named data set, a directory, a label table or an archive."""

from pathlib import Path

from clogcd.config.schema import DataConfig
from clogcd.data.decoding.npz import is_archive
from clogcd.data.index.archives import index_archive
from clogcd.data.index.dataset_index import COLUMNS, DatasetIndex
from clogcd.data.index.directories import find_table, index_directory
from clogcd.data.index.implicit_splits import apply_implicit_split
from clogcd.data.index.named_sets import check_named_classes, index_named_set, locate_named_set
from clogcd.data.index.side_tables import join_side_tables
from clogcd.data.index.table_discovery import index_label_tables
from clogcd.data.index.tables import TABLE_SUFFIXES, index_table
from clogcd.data.manifests import DATASET_NAMES, Manifest, find_manifest
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.io import get_cache_directory


def index_dataset(config: DataConfig, labeled: bool = True) -> DatasetIndex:
    """Lists the images of `config.dataset`. Only a sample of suspected masks is opened.

    Args:
        config: The settings; `dataset`, `data_dir`, `ignore_split` and the column options are used.
        labeled: Whether every image needs a label.

    Returns:
        The images, with what the directories and tables state about them.

    Raises:
        InputError: If the source is missing, or its layout or table is invalid or ambiguous.
    """
    manifest = find_manifest(config.dataset)
    data_directory = Path(config.data_dir) if config.data_dir else None
    if data_directory and not data_directory.is_dir():
        raise InputError(f"{format_option('data_dir', str(data_directory))} is not a directory.")
    source = (
        (data_directory or locate_named_set(manifest, get_cache_directory(config.cache_dir)))
        if manifest
        else Path(config.dataset)
    )
    columns = [name for name in COLUMNS if name != "split" or not config.ignore_split]
    if source.is_dir():
        if data_directory and not manifest:
            raise InputError(
                f"{format_option('data_dir')} is for a named data set or a table; "
                f"{format_option('dataset')} is already a directory."
            )
        dataset_index = _index_source_directory(source, config, manifest, labeled, columns)
        if manifest and labeled:
            check_named_classes(manifest, dataset_index, source)
    elif is_archive(source):
        dataset_index = index_archive(source)
    elif source.is_file() and source.suffix.lower() in TABLE_SUFFIXES:
        dataset_index = index_table(source, config.columns, labeled, data_directory, columns)
    else:
        raise InputError(
            f"{format_option('dataset', config.dataset)} is not a directory, a table (.csv, .tsv, .xlsx), "
            f"a MedMNIST archive (.npz) or one of {format_names(DATASET_NAMES)}."
        )
    if labeled and not config.ignore_split:
        apply_implicit_split(dataset_index)
    return dataset_index


def _index_source_directory(
    source: Path, config: DataConfig, manifest: Manifest | None, labeled: bool, columns: list[str]
) -> DatasetIndex:
    if table := find_table(source):
        dataset_index = index_table(
            table, config.columns, labeled, columns=columns, optional=("patient", "case", "split")
        )
        missing = {name: heading for name, heading in config.columns.items() if name in dataset_index.missing_columns}
        return join_side_tables(dataset_index, source, missing, columns, labeled, main_table=table)
    if manifest:
        return index_named_set(manifest, source, labeled, user_headings=config.columns, columns=columns)
    if labeled and (from_tables := index_label_tables(source, config.columns, columns)):
        return from_tables
    return index_directory(source, labeled, user_headings=config.columns, columns=columns)

"""Assigns a patient and a split group to each image of a data set."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from clogcd.config.schema import DataConfig
from clogcd.data.grouping.groups import Grouping
from clogcd.data.grouping.inference import infer_grouping
from clogcd.data.grouping.sources import (
    NAMED_KINDS,
    GroupSource,
    extract_pattern,
    list_column_sources,
    list_embedded_sources,
    list_path_sources,
)
from clogcd.utils.errors import InputError, format_names, format_option


def read_pattern_patients(pattern: str, paths: pd.Series) -> list[str]:
    """Returns the patient that the regular expression `pattern` finds in each of `paths`.

    Raises:
        InputError: If a path does not match.
    """
    patients = extract_pattern(pattern, list(paths))
    if unmatched := [path for path, patient in zip(paths, patients, strict=True) if not patient]:
        raise InputError(
            f"{format_option('patient_pattern', pattern)} finds no patient in {len(unmatched)} paths, "
            f"such as {format_names(unmatched[:3])}."
        )
    return patients


def group_images(
    identifiers: pd.DataFrame,
    metadata: pd.DataFrame,
    headings: Mapping[str, str],
    copy_groups: np.ndarray,
    read_thumbnails: Callable[[], np.ndarray],
    config: DataConfig,
) -> Grouping:
    """Collects a data set's sources of grouping, and decides which to use.

    Args:
        identifiers: The index's columns, with `pattern_patient`, `dicom_patient` and `study`.
        metadata: The table columns that have no other use.
        headings: The heading or directory level that supplied `patient` and `case`.
        copy_groups: Each image's group of copies.
        read_thumbnails: Returns small RGB versions of all images.
        config: The settings; `infer_groups` and `merge_patient_suffix` are used.
    """
    sources = _list_sources(identifiers, metadata, headings, config)
    targets = pd.factorize(identifiers.label)[0]
    scopes = identifiers.groupby(["label", "split"]).ngroup().to_numpy()
    return infer_grouping(sources, targets, scopes, copy_groups, read_thumbnails, config.merge_patient_suffix)


def get_patient_ids(grouping: Grouping) -> np.ndarray:
    """Returns each image's first ID in `grouping` that names a patient, lesion or the like, or ""."""
    patients = np.full(len(grouping.id_groups), "", object)
    for each in reversed(grouping.sources):
        if each.source.kind in NAMED_KINDS and each.source.is_portable:
            patients = np.where(each.codes >= 0, each.present_values, patients)
    return patients


def _list_sources(
    identifiers: pd.DataFrame, metadata: pd.DataFrame, headings: Mapping[str, str], config: DataConfig
) -> Iterator[GroupSource]:
    def describe_column(name: str) -> str:
        heading = headings.get(name)
        if heading is None:
            return f"the data set's {name} ID"
        return heading if heading.startswith("directory level") else f"the column {heading!r}"

    patients = GroupSource(describe_column("patient"), list(identifiers.patient), "declared")
    pattern_description = f"the match of {format_option('patient_pattern')}"
    yield GroupSource(pattern_description, list(identifiers.pattern_patient), "declared", origin="name")
    yield patients
    yield GroupSource(describe_column("case"), list(identifiers.case), "declared", origin="case")
    if not config.infer_groups:
        return
    dicom = GroupSource("DICOM's PatientID", list(identifiers.dicom_patient), "patient", origin="dicom")
    yield dicom
    yield GroupSource("DICOM's StudyInstanceUID", list(identifiers.study), "entity", origin="dicom")
    yield from list_column_sources(metadata)
    yield from list_path_sources(list(identifiers.path), list(identifiers.label))
    if config.merge_patient_suffix:
        yield from list_embedded_sources(patients)
        yield from list_embedded_sources(dicom)

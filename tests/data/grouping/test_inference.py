"""Data sets of 24 patients with 3 images each, grouped by `load_dataset`."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from helpers import save_image, to_uint8
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from clogcd import InputError
from clogcd.data.dataset import load_dataset
from clogcd.data.grouping.inference import infer_grouping
from clogcd.data.grouping.sources import GroupSource
from clogcd.data.leakage import check_grouping, describe_split
from clogcd.data.splits import make_splits
from clogcd.presets import resolve_config

PATIENTS, VIEWS = np.divmod(np.arange(72), 3)
LABELS = np.array(["benign", "malignant"])[PATIENTS % 2]
INDICES = np.random.default_rng(0).permutation(72)
NAMES = [first + second for first in ("Ab", "Be", "Ca", "Do") for second in ("ll", "rn", "st", "mp", "nk", "ff")]


@pytest.fixture(autouse=True)
def skip_copy_search(monkeypatch):
    monkeypatch.setattr("clogcd.data.dataset._load_copy_pairs", lambda *arguments: [])


def make_images(similar_by=None):
    """Noise; with `similar_by`, the images that share its value also share a coarse pattern."""
    rng = np.random.default_rng(1)
    patterns = np.kron(rng.normal(size=(72, 4, 4)), np.ones((4, 4)))
    return to_uint8(128 + 20 * rng.normal(size=(72, 16, 16)) + (0 if similar_by is None else 40 * patterns[similar_by]))


def write_directories(root, template, similar_by=None):
    """Returns the paths. The template has `label`, `patient`, `rank` (within the class), `name`, `view` and `index`."""
    paths = [
        template.format(
            label=label, patient=patient + 1, rank=patient // 2, name=NAMES[patient], view=view, index=index
        )
        for label, patient, view, index in zip(LABELS, PATIENTS, VIEWS, INDICES, strict=True)
    ]
    for path, image in zip(paths, make_images(similar_by), strict=True):
        save_image(root / path, image)
    return paths


def write_table(root, columns, similar_by=None, name="labels.csv"):
    paths = write_directories(root, "{label}/{index}.png", similar_by)
    pd.DataFrame({"path": paths, "label": LABELS, **columns}).to_csv(root / name, index=False)
    return paths


def load_groups(root, paths, **settings):
    """Returns the groups in the order of `paths`, and the statement about the split."""
    config = resolve_config(dataset=root, image_size=32, **settings)
    dataset = load_dataset(config.data)
    check_grouping(dataset, config.split)
    statement = describe_split(dataset, make_splits(dataset.rows, config.split), config.split)
    return pd.factorize(dataset.rows.set_index("path").group[paths])[0].tolist(), statement


@pytest.mark.parametrize(
    "heading", ["lesion_id", "study_id", "slide", "case_no", "患者ID", "Anon Pt No", "zxq", "Patient ID (anonymized)"]
)
@pytest.mark.parametrize("name", ["labels.csv", "metadata.csv"])
def test_grouping_uses_a_column_under_any_heading(tmp_path, heading, name):
    attributes = {"age": 40 + PATIENTS // 2, "sex": np.array(list("FM"))[PATIENTS // 12], "slice": VIEWS}
    paths = write_table(tmp_path, {heading: PATIENTS + 100, **attributes}, name=name)
    groups, statement = load_groups(tmp_path, paths)
    assert groups == PATIENTS.tolist() and f"the column {heading!r} (24 values); every image has an ID" in statement


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{patient}/{index}.png",
        "{label}/site/A{patient}/{view}.png",
        "{label}/person{patient}_bacteria_{index}.png",
        "{label}/{index}_Subject-{patient:03}.png",
        "{label}/IM-{patient:04}-{view:04}.png",
        "{label}/{patient}_{view}.png",
        "{label}/slice{view}_zq{patient}.png",
        "{label}/aug_{view}_{patient}.png",
        "{label}/{name}_rot{view}0.png",
        "{label}/{name}_jpg.rf.{index:x}3e9a1c07f5b2d846ab3e9a1c07f5b2.png",
        "{label}/view{view}/10{patient:02}.png",
        "{label}/{patient}({view}).png",
        "{label}/{patient}slice{view}.png",
        "{label}/_{patient}_{index}.png",
        "{label}/{index}_MG_77{patient:02}.png",
        "{label}/Mass-Training_P_{patient:05}_LEFT_{view}/1-1.png",
    ],
)
def test_grouping_uses_directories_and_file_names(tmp_path, template):
    groups, statement = load_groups(tmp_path, write_directories(tmp_path, template))
    assert groups == PATIENTS.tolist() and "an ID or a detected copy" in statement


def test_grouping_finds_an_unnamed_token_by_similarity_alone(tmp_path):
    paths = write_directories(tmp_path, "{label}/{index}-zq{rank}.png", similar_by=PATIENTS // 2)
    assert load_groups(tmp_path, paths)[0] == (PATIENTS // 2).tolist()


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{index}.png",
        "{label}/{label} ({rank}{view}).png",
        "{label}/v{view}/img_{index}.png",
        "{label}/2024_{index}.png",
        "{label}/IMG_202403{patient:02}_10{view:02}00.png",
        "{label}/Screenshot 2024-03-{patient:02} at {rank:02}.{view:02}.00.png",
    ],
)
def test_grouping_accepts_data_without_groups(tmp_path, template):
    groups, statement = load_groups(tmp_path, write_directories(tmp_path, template))
    assert groups == list(range(72)) and "all 72 images are without an ID" in statement
    assert "another part of the split by a detected copy." in statement


def test_grouping_ignores_attributes_and_restated_classes(tmp_path):
    rng = np.random.default_rng(2)
    columns = {
        "age": rng.integers(30, 70, 72),
        "site": rng.choice(NAMES[:9], 72),
        "view": VIEWS,
        "group_id": PATIENTS % 2,
    }
    assert load_groups(tmp_path, write_table(tmp_path, columns, similar_by=VIEWS))[0] == list(range(72))


@pytest.mark.parametrize(
    ("write_dataset", "expected"),
    [
        (lambda root: write_table(root, {"Akte": np.array(NAMES)[PATIENTS]}), PATIENTS),
        (lambda root: write_table(root, {"slide id": PATIENTS // 4}), PATIENTS // 4),
        (lambda root: write_directories(root, "{label}/{name}/{index}.png"), PATIENTS),
        (lambda root: write_directories(root, "{label}/{index}_{name}.png", PATIENTS), PATIENTS),
    ],
)
def test_grouping_rejects_ambiguity_with_options_that_work(tmp_path, write_dataset, expected):
    paths = write_dataset(tmp_path)
    with pytest.raises(InputError, match=r"(?s)ambiguous.*infer_groups=False") as error:
        load_groups(tmp_path, paths)
    keyword, value = re.search(r"(patient_\w+)=(.*)", str(error.value)).groups()
    assert load_groups(tmp_path, paths, **{keyword: ast.literal_eval(value)})[0] == expected.tolist()
    assert load_groups(tmp_path, paths, infer_groups=False)[0] == list(range(72))
    assert "by image" in load_groups(tmp_path, paths, split="image")[1]


def test_grouping_rejects_two_sources_that_cross(tmp_path):
    columns = {
        "first": [f"A{index % 9:02}" for index in range(72)],
        "second": [f"B{index // 9:02}" for index in range(72)],
    }
    columns["second"][-4:] = ["B08"] * 4
    with pytest.raises(InputError, match=r"(?s)patient_column='first'.*patient_column='second'"):
        load_groups(tmp_path, write_table(tmp_path, columns))


def test_grouping_combines_sources(tmp_path):
    columns = {"patient": np.arange(72), "case": np.where(VIEWS < 2, PATIENTS, PATIENTS + 100)}
    paths = write_table(tmp_path, columns | {"lesion_id": np.where(VIEWS > 0, PATIENTS, PATIENTS + 100)})
    groups, statement = load_groups(tmp_path, paths, patient_pattern=r"\d+")
    assert groups == PATIENTS.tolist() and "'case' (48 values) and the column 'lesion_id'" in statement


def test_grouping_ignores_numbers_that_restart_with_each_patient(tmp_path):
    paths = write_table(tmp_path, {"patient": PATIENTS, "case": VIEWS, "lesion_id": VIEWS, "study_id": PATIENTS // 6})
    assert load_groups(tmp_path, paths)[0] == PATIENTS.tolist()


def test_grouping_merges_near_matches_unless_disabled(tmp_path):
    spellings = ("P{}", "P-{:03}", "P{}B")
    paths = write_table(tmp_path, {"patient": [spellings[v].format(p) for p, v in zip(PATIENTS, VIEWS, strict=True)]})
    assert load_groups(tmp_path, paths)[0] == PATIENTS.tolist()
    groups, statement = load_groups(tmp_path, paths, merge_patient_suffix=False)
    assert groups == list(range(72)) and "the IDs join nothing" in statement


@pytest.mark.parametrize("placeholder", ["", "#N/A", "unknown"])
def test_grouping_rejects_or_counts_missing_patients(tmp_path, placeholder):
    paths = write_table(tmp_path, {"patient": [placeholder] * 3 + PATIENTS[3:].tolist()})
    with pytest.raises(InputError, match=r"3 of 72 images \(row [234].*allow_missing_ids=True"):
        load_groups(tmp_path, paths)
    groups, statement = load_groups(tmp_path, paths, allow_missing_ids=True)
    assert groups[:6] == [0, 1, 2, 3, 3, 3] and "3 of 72 images have no ID" in statement


def write_dicom_files(root, patient_ids, studies):
    paths = [f"{label}/{index}.dcm" for label, index in zip(LABELS, INDICES, strict=True)]
    for path, image, patient_id, study in zip(paths, make_images(), patient_ids, studies, strict=True):
        header = Dataset()
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        header.SOPClassUID, header.PatientID, header.StudyInstanceUID = uid.CTImageStorage, patient_id, f"1.2.{study}"
        header.set_pixel_data(image, "MONOCHROME2", 8)
        (root / path).parent.mkdir(exist_ok=True)
        header.save_as(root / path, enforce_file_format=True)
    return paths


@pytest.mark.parametrize(
    ("patient_ids", "studies"),
    [
        (["P0"] * 3 + [""] * 69, PATIENTS),
        (["000"] * 72, PATIENTS),
        ([f"X{index}" for index in range(72)], PATIENTS),
        ([f"X{patient}" for patient in PATIENTS], [1] * 72),
        ([f"Mass_P_{patient:05}_LEFT_{view}" for patient, view in zip(PATIENTS, VIEWS, strict=True)], range(72)),
    ],
)
def test_grouping_uses_dicom_patients_and_studies(tmp_path, patient_ids, studies):
    assert load_groups(tmp_path, write_dicom_files(tmp_path, patient_ids, studies))[0] == PATIENTS.tolist()


def test_grouping_rejects_one_dicom_patient_for_all_images(tmp_path):
    with pytest.raises(InputError, match=r"(?s)PatientID.*infer_groups=False"):
        load_groups(tmp_path, write_dicom_files(tmp_path, ["P1"] * 72, [1] * 72))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=40))
def test_infer_grouping_joins_exactly_the_images_that_declared_ids_link(pairs):
    count = len(pairs)
    sources = [
        GroupSource("", [str(value or "") for value in values], "declared") for values in zip(*pairs, strict=True)
    ]
    groups = infer_grouping(sources, np.zeros(count, int), np.zeros(count, int), np.arange(count), list, True).id_groups
    values = np.array(pairs)
    linked = ((values[:, None] == values) & (values > 0)).any(axis=2) | np.eye(count, dtype=bool)
    np.testing.assert_array_equal(groups[:, None] == groups, np.linalg.matrix_power(linked, count))


@pytest.mark.parametrize("prefix", ["Viral Pneumonia", "COVID-19"])
def test_grouping_ignores_a_field_that_holds_part_of_a_class_name(tmp_path, prefix):
    paths = [f"{name}/{name}-{number}.png" for name in (prefix, "Normal", "Opacity") for number in range(24)]
    assert load_groups(tmp_path, save_images(tmp_path, paths))[0] == list(range(72))


def save_images(root, paths):
    for path, image in zip(paths, make_images(), strict=True):
        save_image(root / path, image)
    return paths


def test_grouping_joins_two_eyes_with_unrelated_grades(tmp_path):
    grades = np.random.default_rng(0).integers(4, size=72)
    paths = [f"{grade}/{index // 2}_{('left', 'right')[index % 2]}.png" for index, grade in enumerate(grades)]
    assert load_groups(tmp_path, save_images(tmp_path, paths))[0] == (np.arange(72) // 2).tolist()


def test_grouping_handles_several_naming_schemes(tmp_path):
    templates = ("a/person{}_virus_{}.png", "b/IM-{:04}-{:04}.png", "b/NORMAL2-IM-{:04}-{:04}.png")
    paths = [templates[patient % 3].format(patient, view) for patient, view in zip(PATIENTS, VIEWS, strict=True)]
    assert load_groups(tmp_path, save_images(tmp_path, paths))[0] == PATIENTS.tolist()


def test_grouping_ignores_a_counter_that_restarts_in_each_split(tmp_path):
    paths = [
        f"{split}/{label}/img_{number}.png" for split in ("train", "test") for label in "ab" for number in range(18)
    ]
    assert load_groups(tmp_path, save_images(tmp_path, paths))[0] == list(range(72))


def test_grouping_keeps_the_patients_beside_attributes_of_the_patient(tmp_path):
    columns = {
        "patient": PATIENTS,
        "Sexo paciente": PATIENTS % 3,
        "previous_patient": PATIENTS // 6,
        "site_id": PATIENTS // 3,
    }
    assert load_groups(tmp_path, write_table(tmp_path, columns))[0] == PATIENTS.tolist()


def test_grouping_joins_patient_ids_that_name_a_visit(tmp_path):
    paths = write_table(tmp_path, {"patient": [f"{p}_v{v}" for p, v in zip(PATIENTS, VIEWS, strict=True)]})
    assert load_groups(tmp_path, paths)[0] == PATIENTS.tolist()


def test_grouping_takes_a_frequent_value_of_another_format_as_missing(tmp_path):
    paths = write_table(tmp_path, {"patient": ["sin dato"] * 9 + [f"P{patient}" for patient in PATIENTS[9:]]})
    with pytest.raises(InputError, match="9 of 72 images"):
        load_groups(tmp_path, paths)


@pytest.mark.parametrize("template", ["{label}/A{patient}/img_{slice}.png", "{label}/{patient}_img{slice}.png"])
def test_grouping_ignores_slice_numbers_that_repeat_in_each_patient(tmp_path, template):
    patients, slices = np.divmod(np.arange(72), 9)
    paths = [template.format(label=p % 2, patient=p + 10, slice=s) for p, s in zip(patients, slices, strict=True)]
    assert load_groups(tmp_path, save_images(tmp_path, paths))[0] == patients.tolist()

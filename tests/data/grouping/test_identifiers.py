import pytest

from clogcd.data.grouping.identifiers import classify_name, encode_identifiers


@pytest.mark.parametrize(
    "spellings",
    [
        ("12", "12.0", "\uff11\uff12", "1 2", "12​", "012"),
        ("P-1", "P1", "p_001", "P 1", "P1b"),
        ("MR040240", "MR040240B", "MRO40240", "mr-40240"),
        ("A-01-02", "A1.2"),
    ],
)
def test_encode_identifiers_merges_near_matches(spellings):
    assert set(encode_identifiers(spellings, merge_near_matches=True)) == {0}


def test_encode_identifiers_keeps_different_ids_apart():
    different = ("1-12", "11-2", "112", "7", "70", "7.5", "A7", "B7", "Anna", "Anne", "0", "Na12")
    assert encode_identifiers(different, merge_near_matches=True).tolist() == list(range(len(different)))
    near = ("7", "007", "P-1", "P1", "P1B", "p1")
    assert encode_identifiers(near, merge_near_matches=False).tolist() == [0, 1, 2, 3, 4, 3]


@pytest.mark.parametrize("merge_near_matches", [True, False])
def test_encode_identifiers_treats_placeholders_as_missing(merge_near_matches):
    placeholders = ("", "#N/A", "#REF!", "n/a", "N.A.", "NA", "nan", "NULL", "None", "-", "?", "<NA>", "Unknown", "-1")
    assert set(encode_identifiers((*placeholders, "not available", "ANONYMOUS"), merge_near_matches)) == {-1}


@pytest.mark.parametrize(
    ("kind", "headings"),
    [
        ("patient", ("anon_patient_id", "Subject No", "pat_id", "患者ID", "Patientennummer", "ID of patient", "donor")),
        ("patient", ("patient_id_anon", "Patient ID (anonymized)", "bcr_patient_barcode", "PATIENTID")),
        ("entity", ("lesion_id", "study_id", "SlideID", "case_no", "Accession Number", "StudyInstanceUID")),
        ("id", ("uid", "record_id", "lesion", "Nr.", "previous_patient")),
        ("attribute", ("patient age", "Sexo paciente", "lesion type", "number of patients", "slice_no", "site_id")),
        ("", ("localization", "receipt", "fluid", "outpatient")),
    ],
)
def test_classify_name_reads_headings(kind, headings):
    assert {heading: classify_name(heading) for heading in headings} == dict.fromkeys(headings, kind)

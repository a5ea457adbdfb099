import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clogcd import InputError
from clogcd.data.index import table_files
from clogcd.data.index.tables import index_table
from clogcd.utils.io import read_csv, write_csv

EXPECTED_ROWS = [["a/1.png", "NA", "007"], ["a/2.png", "None", "7"]]


def index_text(directory, content, **options):
    (directory / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return index_table(directory / "t.csv", **options).rows[["path", "label", "patient"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "path,label,patient\na/1.png,NA,007\na/2.png,None,7",
        "\ufeffPath;Label;Patient\r\n\r\na\\1.png;NA;007\r\n;;\r\na\\2.png;None;7\r\n",
        "Study of 2024, final\n\nPatient ID\tClass\tFile name\n007\tNA\t./a/1.png\n7\tNone\ta/2.png\n",
        'sep=,\n image , "class", subject,,\n a/1.png , "NA", 007,,\na/2.png,None,7\na/2.png,None,7\n',
        "path,label,patient,class\ra/1.png,NA,007,x\ra/2.png,None,7,y\r",
    ],
)
def test_index_table_reads_common_text_dialects(tmp_path, text):
    assert index_text(tmp_path, text) == EXPECTED_ROWS


def test_index_table_uses_named_columns(tmp_path):
    named = {"path": "scan", "label": "grade", "patient": "who"}
    assert (
        index_text(tmp_path, "scan,label,grade,who\na/1.png,x,NA,007\na/2.png,y,None,7", named=named) == EXPECTED_ROWS
    )


def test_index_table_reads_xlsx_cells_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in (["Title"], [], ["path", "label", "patient"], ["a/1.png", "NA", 7], ["a/2.png", "None", 7.0]):
        sheet.append(row)
    sheet["F5"] = "a note"
    sheet["C4"].number_format = "000"
    workbook.save(tmp_path / "t.xlsx")
    assert index_table(tmp_path / "t.xlsx").rows[["path", "label", "patient"]].to_numpy().tolist() == EXPECTED_ROWS
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="2 sheets"):
        index_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\n1.png,a\n2.png,\n", "row 3 has an empty label"),
        ("path,label\n1.png,No finding\n2.png,no  finding\n", "row 2.*row 3.*letter case or spacing"),
        ("path,label\n1.png,a\n1.png,b\n", "row 3 repeats a file with another label .see row 2"),
        ("path,label\n1.png,mass, large\n", "row 2 has more cells"),
        ("path,label,split\n1.png,a,train\n2.png,a,\n", "row 3 has the split"),
        ('path,label\n1.png,"a\n2.png,b\n3.png,a\n', "row 2 .*quot"),
        ("scan,grade\n1.png,a\n", "`path_column`"),
        ("file,image,label\n1.png,2.png,a\n", "could be the path"),
        ("path,label\n", "no rows"),
        ("path,label\n1.png,a\n".encode("utf-16-le"), "null bytes"),
        ("", "is empty"),
        ("TRAIN,x0.png,0\nTEST,x1.png,1\n", "no header row.*such as split,path,label"),
        ("path,label\n1.png,a\n2.png,#N/A\n", "row 3 has a formula error"),
        ("path,grade\n1.png,a\n", "no column 'label'.*`label_column`"),
    ],
)
def test_index_table_errors_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        index_text(tmp_path, content)


def test_index_table_rejects_a_file_over_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        index_text(tmp_path, "path,label\n1.png,a\n")


NAMES = st.text("ab0 ,;\"'é=+-@$", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(NAMES, min_size=1, max_size=6), st.sampled_from(",;\t"), st.permutations(range(3)))
def test_index_table_preserves_text_under_any_separator_and_column_order(tmp_path_factory, patients, separator, order):
    rows = [[f"{number}.png", "x", f"p{patient}"] for number, patient in enumerate(patients)]
    file = tmp_path_factory.mktemp("table") / "property.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(
            [row[i] for i in order] for row in [["path", "label", "patient"], *rows]
        )
    assert index_table(file).rows[["path", "label", "patient"]].to_numpy().tolist() == rows


@given(st.lists(NAMES, min_size=1, max_size=6))
def test_write_csv_escapes_formulas_and_round_trips(tmp_path_factory, names):
    file = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(file, pd.DataFrame({"name": names, "number": -1.5}))
    cells = list(csv.reader(file.read_text(encoding="utf-8").splitlines()))[1:]
    assert all(name[0] not in "=+-@" and number == "-1.5" for name, number in cells)
    assert list(read_csv(file).name) == names


def test_index_table_keeps_unused_columns_as_metadata(tmp_path):
    (tmp_path / "t.csv").write_text("path,label,patient_id,subject,x,x,,\n2.png,a,P,S,1,2,3,\n1.png,a,Q,T\n")
    dataset_index = index_table(tmp_path / "t.csv")
    assert list(dataset_index.rows.patient) == ["Q", "P"] and dataset_index.headings == {"patient": "patient_id"}
    expected = {"subject": ["T", "S"], "x": ["", "1"], "x (2)": ["", "2"], "column 7": ["", "3"]}
    assert dataset_index.metadata.to_dict("list") == expected


def index_column(directory, heading, cells, **options):
    rows = [["path", *([] if heading == "label" else ["label"]), *heading.split(",")]]
    for number, cell in enumerate(cells):
        rows.append([f"{number}.png", *([cell] if heading == "label" else ["a", *cell.split(",")])])
    with (directory / "t.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return index_table(directory / "t.csv", **options)


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("phase", ["training", "Test set", "val"], ["train", "test", "val"]),
        ("用途", ["TRAIN", "holdout"], ["train", "test"]),
        ("split", ["train_val", "hold-out"], ["train", "test"]),
        ("fold", ["train", "test"], ["train", "test"]),
        ("is_train", ["1", "0"], ["train", "test"]),
        ("isTest", ["TRUE", "false"], ["test", "train"]),
        ("is_train,is_test", ["1,0", "0,1", "0,0"], ["train", "test", "val"]),
        ("is_valid", ["1", "1", "0"], ["", "", ""]),
        ("covid_test", ["1", "0"], ["", ""]),
        ("status", ["valid", "invalid", "valid"], ["", "", ""]),
        ("exam", ["stress test", "strength training"], ["", ""]),
        ("reason", ["test", "screening", "referral"], ["", "", ""]),
    ],
)
def test_index_table_finds_the_split_by_its_values(tmp_path, heading, cells, expected):
    dataset_index = index_column(tmp_path, heading, cells)
    assert list(dataset_index.rows.split) == expected and dataset_index.metadata.columns.empty == any(expected)
    assert not index_column(tmp_path, heading, cells, columns=["path", "label"]).rows.split.any()


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("set", ["train", "", "test"], "row 3 has the split '' in 'set'"),
        ("set", ["train", "test", "spare"], "row 4 has the split 'spare'"),
        ("set", ["", "", "test"], "row 2 has the split ''"),
        ("is_test", ["1", "", "0"], "row 3 has the split ''"),
        ("is_test", ["1", "0", "?"], r"row 4 has the split '\?'"),
        ("is_train,is_test", ["1,0", "1,1"], "row 3 has the split"),
        ("first,second", ["train,test", "test,train"], "different splits.*`split_column`"),
    ],
)
def test_index_table_rejects_incomplete_splits(tmp_path, heading, cells, message):
    with pytest.raises(InputError, match=message):
        index_column(tmp_path, heading, cells)


def test_index_table_rejects_paths_outside_the_split_directories(tmp_path):
    with pytest.raises(InputError, match=r"row 4 is outside the split directories.*new/3\.png"):
        index_text(tmp_path, "path,label\ntrain/1.png,a\ntest/2.png,a\nnew/3.png,a\n")


@pytest.mark.parametrize(
    "labels",
    [
        *([f"a{separator}b", "a", "b"] for separator in ("|", ";", ", ", "+", " ", "/", " and ")),
        ["Atelectasis|Effusion", "Effusion", "No Finding"],
        ["['a', 'b']", "['a']"],
        ["a, b", "b, c", "a, c"],
        ["0 5", "5 7", "0 7", "2"],
    ],
)
def test_index_table_rejects_multi_label_cells(tmp_path, labels):
    with pytest.raises(InputError, match=r"(?s)several labels.*row 2 has"):
        index_column(tmp_path, "label", labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["Mass, large", "Mass, small", "Cyst, large", "Cyst, small", "Mass"],
        ["HER2+", "HER2-", "HER2"],
        ["ER+/PR-", "ER+/PR+", "ER-/PR-", "ER-/PR+"],
        ["3+4", "4+3", "3+3", "4 + 5", "5 + 4", "3", "4"],
        ["No Finding", "Viral Pneumonia", "Bacterial Pneumonia", "Pneumonia"],
        ["low grade", "high grade", "low risk", "grade unknown"],
        ["(0, 10]", "(10, 20]"],
    ],
)
def test_index_table_keeps_class_names_with_separators(tmp_path, labels):
    assert list(index_column(tmp_path, "label", labels).rows.label) == labels

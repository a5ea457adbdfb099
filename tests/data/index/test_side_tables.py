import openpyxl
import pytest

from clogcd import InputError
from clogcd.data.index.sources import index_dataset
from clogcd.presets import resolve_config

IMAGES = ["a/x1.png", "a/x2.png", "b/x3.png"]
REPEATED_NAMES = ["a/1.png", "a/2.png", "b/1.png"]


def index_with_tables(root, tables, images=IMAGES, **settings):
    for path in images:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    for name, content in tables.items():
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return index_dataset(resolve_config(dataset=root, **settings).data)


@pytest.mark.parametrize(
    "content",
    [
        "path,Patient ID,site\nb/x3.png,Q,s\na/x1.png,P,n\n",
        "Export of 2024, final\n\nsite;Patient ID;scan\nn;P;X1.PNG\ns;Q;x3.png\n",
        "Patient ID\tkey\tsite\nZ\tx9\tw\nP\tx1\tn\nQ\tx3\ts\n",
        "source,Patient ID,site\nC:\\old\\a\\x1.dcm,P,n\nC:\\old\\b\\x3.dcm,Q,s\n",
    ],
)
def test_side_table_joins_by_path_name_or_stem(tmp_path, content):
    dataset_index = index_with_tables(tmp_path, {"clinical.csv": content})
    assert list(dataset_index.rows.patient) == ["P", "", "Q"]
    assert dataset_index.metadata.to_dict("list") == {"site": ["n", "", "s"]}
    assert dataset_index.headings == {"patient": "Patient ID"}


@pytest.mark.parametrize(
    "tables",
    [
        {"m.csv": "file,patient\na/1.png,P\na/2.png,Q\nb/1.png,R\nb/2.png,absent\n"},
        {"m.csv": "image,dx,patient\n1,A,P\n2,A,Q\n1,B,R\n"},
        {"a/m.csv": "file,patient\n1.png,P\n2.png,Q\n", "b/m.csv": "file,subject\n1.png,R\n"},
    ],
)
def test_side_table_distinguishes_repeated_names(tmp_path, tables):
    assert list(index_with_tables(tmp_path, tables, REPEATED_NAMES).rows.patient) == ["P", "Q", "R"]


def test_side_table_adds_to_the_label_table(tmp_path):
    tables = {"labels.csv": "path,label,patient\na/x1.png,u,1\nb/x3.png,v,2\n", "m.csv": "id,who,set\nx1,P,train\n"}
    workbook = openpyxl.Workbook()
    for row in (["name", "subject", "set"], ["x1", "S", "train"], ["x3", "S", "Test set"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "clinical.xlsx")
    dataset_index = index_with_tables(tmp_path, tables, case_column="who")
    assert dataset_index.rows[["patient", "case", "split"]].to_numpy().tolist() == [
        ["1", "P", "train"],
        ["2", "", "test"],
    ]
    assert dataset_index.metadata.to_dict("list") == {"subject": ["S", "S"]}
    assert not index_with_tables(tmp_path, tables, ignore_split=True).rows.split.any()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("split.csv", "path,label,group,split\na/1.png,a,g,test\n"),
        ("out.csv", "path,label,predicted,p_a\na/1.png,a,b,0.1\n"),
        ("template.csv", "path,label,patient,side,view\na/1.png,a,,,\nb/1.png,b,,,\n"),
        ("history.csv", "epoch,loss\n1,0.5\n2,0.4\n"),
        ("clinical.csv", "patient_id,age\n1,50\n2,60\n"),
        ("clinical.csv", "patient_id,town\nP1,Köln\n".encode("cp1252")),
        ("broken.xlsx", b"PK\x03\x04"),
        ("README.txt", 'Images, such as 1.png, of "patients\n'),
        ("empty.csv", ""),
    ],
)
def test_side_table_without_information_is_ignored(tmp_path, name, content):
    dataset_index = index_with_tables(tmp_path, {name: content}, REPEATED_NAMES)
    assert len(dataset_index.rows) == 3 and dataset_index.metadata.columns.empty and not dataset_index.headings
    assert not dataset_index.rows.split.any() and not dataset_index.rows.patient.any()


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("file,patient\n1.png,P\n", {}, "row 2 matches several images"),
        ("file,anon_patient_id\n1.png,P\n", {}, "row 2 matches several images"),
        ("file,lesion_id\n1.png,L\n", {}, "row 2 matches several images"),
        ("file,patient\n2.png,P\n2.png,Q\n", {}, "rows 2, 3"),
        ("file,patient\n2.png,P\n".encode("utf-16-le"), {}, "null bytes.*not skipped"),
        ("file,patient\n2.png,P\n", {"patient_column": "who"}, "has a column 'who'"),
        ("file,phase\na/1.png,train\na/2.png,\nb/1.png,test\n", {}, "row 3 has the split"),
        ("file,dx\na/1.png,u\na/2.png,v\n", {"label_column": "dx"}, "differs from the class directories"),
    ],
)
def test_side_table_errors_name_the_cause(tmp_path, content, settings, message):
    with pytest.raises(InputError, match=message):
        index_with_tables(tmp_path, {"m.csv": content}, REPEATED_NAMES, **settings)


def test_side_table_split_must_agree_with_the_directories(tmp_path):
    images = ["train/a/x1.png", "train/a/x2.png", "test/a/x3.png"]
    dataset_index = index_with_tables(tmp_path, {"m.csv": "id,split\nx1,train\nx2,val\n"}, images)
    assert list(dataset_index.rows.split) == ["test", "train", "val"]
    with pytest.raises(InputError, match=r"Row 2 .* ignore_split=True"):
        index_with_tables(tmp_path, {"m.csv": "id,split\nx3,train\n"}, images)


def make_paths(template):
    """Returns 12 paths: six studies of two images, in two classes."""
    return [template.format(c="ab"[n // 6], n=100 + n, study=5000 + n // 2, view=n % 2) for n in range(12)]


def make_table(heading, keys):
    """Returns a table that assigns the 12 `keys` to three patients."""
    return f"{heading},patient_id\n" + "".join(dict.fromkeys(f"{key},P{n // 4}\n" for n, key in enumerate(keys)))


PATIENTS = [f"P{n // 4}" for n in range(12)]


@pytest.mark.parametrize(
    ("template", "heading", "key"),
    [
        ("{c}/img_{n}.png", "Bild", "{n}"),
        ("{c}/img0{n}.png", "image_id", "{n}"),
        ("{c}/ISIC_0{n}_downsampled.png", "image", "ISIC_0{n}"),
        ("{c}/im{n}.dcm.png", "image", "im{n}"),
        ("{c}/s{study}/{view}.png", "study", "s{study}"),
        ("{c}/{study}_{view}.png", "accession", "{study}"),
    ],
)
def test_side_table_joins_by_directory_or_field(tmp_path, template, heading, key):
    dataset_index = index_with_tables(tmp_path, {"m.csv": make_table(heading, make_paths(key))}, make_paths(template))
    assert list(dataset_index.rows.patient) == PATIENTS


def test_side_table_joins_names_with_and_without_a_suffix(tmp_path):
    images = make_paths("{c}/x{n}.png")[:6] + make_paths("{c}/x{n}_small.png")[6:]
    dataset_index = index_with_tables(tmp_path, {"m.csv": make_table("image", make_paths("x{n}"))}, images)
    assert list(dataset_index.rows.patient) == PATIENTS


@pytest.mark.parametrize(
    "content",
    [
        make_table("image_id", range(12)),
        make_table("age", range(1, 13)),
        "patient_id,study_id\nP1,7001\nP2,7002\n",
        "patient_id,dx\nP1,a\nP1,a\nP2,b\n",
    ],
)
def test_side_table_with_patients_and_no_match_is_rejected(tmp_path, content):
    images = [f"{label}/img_{n}.png" for label in "ab" for n in range(1, 7)]
    with pytest.raises(InputError, match=r"m\.csv has the patient column 'patient_id'.*Add a column of file names"):
        index_with_tables(tmp_path, {"m.csv": content}, images)
    dataset_index = index_with_tables(tmp_path, {"other.csv": "file,patient\na/img_1.png,P\n"}, images)
    assert dataset_index.rows.patient[0] == "P"


def test_side_table_of_patients_does_not_match_counters(tmp_path):
    content = "patient_id,age\n" + "".join(f"{n},50\n" for n in range(1, 7))
    images = [f"{label}/{label}_{n}.png" for label in "ab" for n in range(1, 7)]
    assert not index_with_tables(tmp_path, {"m.csv": content}, images).rows.patient.any()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_side_table_is_read_in_excel_encodings(tmp_path, encoding):
    dataset_index = index_with_tables(tmp_path, {"m.csv": "Datei;patient\nx1.png;Müller\n".encode(encoding)})
    assert list(dataset_index.rows.patient) == ["Müller", "", ""]


def test_side_table_joins_all_file_columns(tmp_path):
    dataset_index = index_with_tables(tmp_path, {"m.csv": "patient_id,LCC,RCC\nP,x1.png,x3.png\nQ,,x2.png\n"})
    assert list(dataset_index.rows.patient) == ["P", "Q", "P"] and dataset_index.metadata.columns.empty


def test_side_table_without_header_takes_the_patient_heading_from_its_name(tmp_path):
    dataset_index = index_with_tables(tmp_path, {"patients.csv": "x1.png,P\nx3.png,Q\n"})
    assert list(dataset_index.rows.patient) == ["P", "", "Q"]


def test_table_directory_is_joined_and_is_not_a_class(tmp_path):
    (tmp_path / "metadata").mkdir()
    dataset_index = index_with_tables(tmp_path, {"metadata/patients.csv": "file,patient\nx1.png,P\nx3.png,Q\n"})
    assert list(dataset_index.rows.patient) == ["P", "", "Q"]
    with pytest.raises(InputError, match=r"'metadata' .* has no images"):
        index_with_tables(tmp_path, {"metadata/notes.pdf": ""})


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"train.csv": "path,label\na/x1.png,a\n", "test.csv": "path,label\nb/x3.png,b\n"}, "train,train,test"),
        ({"train_val_list.txt": "x1.png\nx2.png\n", "test_list.txt": "x3.png\n"}, "train,train,test"),
        ({"val.txt": "a/x1.png 0\n", "test.txt": "b/x3.png 1\n"}, "val,train,test"),
        ({"train.csv": "path,label\na/x1.png,a\n", "test.csv": "path,label\nb/absent.png,b\n"}, ",,"),
        ({"blood_test.csv": "path,crp\na/x1.png,5\n"}, ",,"),
        ({"test.txt": "x1\nx2\nx3\n"}, ",,"),
    ],
)
def test_side_table_name_gives_the_split(tmp_path, tables, expected):
    assert ",".join(index_with_tables(tmp_path, tables).rows.split) == expected
    assert not index_with_tables(tmp_path, tables, ignore_split=True).rows.split.any()


@pytest.mark.parametrize("tables", [{"test.txt": "1.png\n"}, {"train.txt": "2.png\n", "test.txt": "2.png\n"}])
def test_split_list_with_ambiguous_rows_is_rejected(tmp_path, tables):
    with pytest.raises(InputError, match="ignore_split=True"):
        index_with_tables(tmp_path, tables, REPEATED_NAMES)

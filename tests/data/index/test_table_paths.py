import pytest

from clogcd import InputError
from clogcd.data.index.tables import index_table


def index_files(directory, files, text, **options):
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).touch()
    (directory / "t.csv").write_text(text, encoding="utf-8")
    return index_table(directory / "t.csv", **options)


@pytest.mark.parametrize(
    ("files", "cell", "expected"),
    [
        (["x1.png"], "x1", "x1.png"),
        (["part_1/x0.jpg", "part_2/x1.jpg"], "x1", "part_2/x1.jpg"),
        (["images/x1.png"], "x1.png", "images/x1.png"),
        (["images/x1.tif", "images/x1.json"], "images\\x1", "images/x1.tif"),
        (["images/x1.png", "masks/x1.png"], "x1", "images/x1.png"),
        (["Images/X1.JPG"], "images/x1.jpg", "Images/X1.JPG"),
        (["e\u0301.png"], "\u00e9.png", "e\u0301.png"),
        (["scans/1.2.840.17.dcm"], "1.2.840.17", "scans/1.2.840.17.dcm"),
        (["images/007.png"], "7", "images/007.png"),
        (["images/007.png", "images/7.png"], "7", "images/7.png"),
        (["images/007.png", "images/7.png"], "007", "images/007.png"),
        (["a/1.png", "b/1.png"], "1", "a/1.png"),
        (["b/1.png"], "a/1.png", "a/1.png"),
        (["1.jpg"], "1.png", "1.png"),
    ],
)
def test_index_table_resolves_a_cell_to_its_file(tmp_path, files, cell, expected):
    assert list(index_files(tmp_path, files, f"path,label\n{cell},a\n").rows.path) == [expected]


def test_index_table_takes_no_namesake_for_a_missing_file(tmp_path):
    rows = index_files(tmp_path, ["1.png", "2.png", "old/3.png"], "path,label\n1,a\n2,a\n3,b\n").rows
    assert list(rows.path) == ["1.png", "2.png", "3"]


@pytest.mark.parametrize("files", [["x1.png", "x1.jpg"], ["left/x1.png", "right/x1.png"]])
def test_index_table_rejects_an_id_of_several_files(tmp_path, files):
    with pytest.raises(InputError, match=r"row 2 matches several files \('x1' is '.*x1\..*', '.*x1\.png'\)"):
        index_files(tmp_path, files, "image,label\nx1,a\n")


def test_index_table_rejects_two_spellings_of_a_file_with_different_labels(tmp_path):
    with pytest.raises(InputError, match="row 3 repeats a file with another label"):
        index_files(tmp_path, ["x1.png"], "image,label\nx1,a\nx1.png,b\n")


@pytest.mark.parametrize(
    "text",
    [
        "lesion_id,image_id,dx,age\nL1,x1,a,50\nL2,x2,b,60\n",
        "id_code,diagnosis\nx1,a\nx2,b\n",
        "Export of 2024\n\n,id,label\n0,x1,a\n1,x2,b\n",
        "patientId,x,Target\nx1,5,a\nx1,9,a\nx2,,b\n",
        "Bild;class\nx1.png;a\nx2.png;b\n",
    ],
)
def test_index_table_finds_the_column_that_names_files(tmp_path, text):
    rows = index_files(tmp_path, ["images/x1.png", "images/x2.png"], text).rows
    assert rows[["path", "label"]].to_numpy().tolist() == [["images/x1.png", "a"], ["images/x2.png", "b"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,scan,label\n1,2.png,a\n2,1.png,b\n", "each of 'id', 'scan' could be the path"),
        ("age,label\n1,a\n2,b\n", "no column that names images.*`data_dir`"),
    ],
)
def test_index_table_does_not_guess_the_path_column(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        index_files(tmp_path, ["1.png", "2.png"], text)


@pytest.mark.parametrize(
    ("text", "named"), [("id_code\nx2\nx1\n", {}), ("Scan,note\nx2,x1\nx1,x2\n", {"path": "scan", "label": "dx"})]
)
def test_index_table_reads_unlabeled_ids_from_another_root(tmp_path, text, named):
    files, root = ["data/x1.png", "data/x2.png"], tmp_path / "data"
    dataset_index = index_files(tmp_path, files, text, named=named, labeled=False, root=root, columns=["path"])
    assert dataset_index.root == root
    assert dataset_index.rows[["path", "where"]].to_numpy().tolist() == [["x1.png", "row 3"], ["x2.png", "row 2"]]

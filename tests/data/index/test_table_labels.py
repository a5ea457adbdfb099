import pytest

from clogcd import InputError
from clogcd.data.index.tables import index_table


def index_text(directory, text, **options):
    (directory / "t.csv").write_text(text)
    return index_table(directory / "t.csv", **options)


@pytest.mark.parametrize(
    ("text", "metadata"),
    [
        ("image,MEL,NV,UNK\n1.png,1.0,0.0,0.0\n2.png,0.0,1.0,0.0\n", []),
        ("filename, MEL, NV, Unlabeled\n1.png, 1, 0, 0\n2.png, 0, 1, 0\n", []),
        ("path;MEL;age;NV;sex\n1.png;1,0;50;;1\n2.png;;60;TRUE;1\n", ["age", "sex"]),
        ("Image,export,\npath,MEL,NV\n1.png,1.00e+00,0.00e+00\n2.png,0,1\n", []),
        ("path,is_train,MEL,NV\n1.png,1,1,0\n2.png,0,0,1\n", []),
    ],
)
def test_index_table_reads_one_hot_labels(tmp_path, text, metadata):
    dataset_index = index_text(tmp_path, text)
    assert list(dataset_index.rows.label) == ["MEL", "NV"] and list(dataset_index.metadata) == metadata


def test_index_table_prefers_a_label_column_to_one_hot_columns(tmp_path):
    assert list(index_text(tmp_path, "path,a,b,label\n1.png,1,0,x\n2.png,0,1,y\n").rows.label) == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,a,b\n1.png,1,0\n2.png,1,1\n", r"row 3 marks several classes \('a', 'b'\)"),
        ("path,a,b\n1.png,1,0\n2.png,0,0\n", "row 3 marks no class"),
        ("path,a,b\n2.png,?,1\n" + "1.png,1,0\n" * 10, "row 2 has neither 0 nor 1 in 'a'"),
        ("path,a,Unlabeled\n1.png,1,0\n2.png,0,1\n", "row 3 marks no class"),
        ("path,male,female,grade\n1.png,1,0,3\n2.png,0,1,4\n", "no column 'label'"),
    ],
)
def test_index_table_rejects_columns_that_are_not_one_hot(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        index_text(tmp_path, text)
    assert len(index_text(tmp_path, text, labeled=False).rows) == 2


def test_index_table_caps_the_faults_of_each_cause(tmp_path):
    with pytest.raises(InputError) as error:
        index_text(tmp_path, "path,label\n" + "".join(f"{n}.png,\n" for n in range(500)) + ",a\n1.png,a\n")
    lines = str(error.value).splitlines()
    assert len(lines) == 13 and "490 more with this cause" in lines[-2] and "row 502 has an empty path" in lines[-1]


@pytest.mark.parametrize("heading", ["label", "Label"])
def test_index_table_selects_one_of_two_equivalent_headings(tmp_path, heading):
    text = f"path,label,,{heading},count\n1.png,a,,b,1\n2.png,b,,a,1\n3.png,a\n"
    with pytest.raises(InputError, match="Choose one with `label_column`"):
        index_text(tmp_path, text)
    assert list(index_text(tmp_path, text, named={"label": "label"}).rows.label) == ["a", "b", "a"]


def test_index_table_requires_a_choice_between_one_hot_and_categorical_columns(tmp_path):
    text = "image,finding,PA,AP\n1.png,mass,1,0\n2.png,mass,0,1\n3.png,cyst,1,0\n"
    with pytest.raises(InputError, match="label_column='finding' or label_column='PA,AP'"):
        index_text(tmp_path, text)
    assert list(index_text(tmp_path, text, named={"label": "finding"}).rows.label) == ["mass", "mass", "cyst"]
    assert list(index_text(tmp_path, text, named={"label": "PA,AP"}).rows.label) == ["PA", "AP", "PA"]
    assert not any(index_text(tmp_path, text, labeled=False).rows.label)


def test_index_table_logs_inferred_one_hot_columns(tmp_path, caplog):
    with caplog.at_level("INFO", "clogcd"):
        index_text(tmp_path, "image,set,MEL,NV\n1.png,train,1,0\n2.png,train,0,1\n3.png,test,1,0\n")
    assert "reading 'MEL', 'NV' as one-hot labels" in caplog.text

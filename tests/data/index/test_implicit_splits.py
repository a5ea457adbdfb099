import pytest

from clogcd import InputError
from clogcd.data.index.sources import index_dataset
from clogcd.presets import resolve_config


def list_splits(directory, rows, heading="note", **settings):
    (directory / "t.csv").write_text(f"path,label,{heading}\n" + "\n".join(rows), encoding="utf-8")
    return ",".join(index_dataset(resolve_config(dataset=directory / "t.csv", **settings).data).rows.split)


def make_rows(values):
    return [f"{index}.png,a,{value}" for index, value in enumerate(values.split(","))]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1_train.png,a", "2_testA.png,a", "3_val.png,b"], "train,test,val"),
        (["1_train.png,a", "2_test.png,a", "3.png,b"], ",,"),
        (["1_strain.png,a", "2_test.png,a"], ","),
        (["stress test 1.png,a", "strength training 1.png,b"], ","),
    ],
)
def test_index_dataset_reads_the_split_from_file_names(tmp_path, rows, expected):
    assert list_splits(tmp_path, rows) == expected
    assert not list_splits(tmp_path, rows, ignore_split=True).strip(",")


@pytest.mark.parametrize("values", ["apprentissage,test", "treino,teste", "训练集,测试集", "a. Train Set,b. Test Set"])
def test_split_column_accepts_translated_and_enumerated_names(tmp_path, values):
    assert list_splits(tmp_path, make_rows(values)) == "train,test"


@pytest.mark.parametrize(
    ("heading", "values"), [("note", "learn,learn,test"), ("note", "tr,tr,ts"), ("set", "0,0,1"), ("Phase", "0,1,1")]
)
def test_split_column_with_unknown_values_is_rejected(tmp_path, heading, values):
    with pytest.raises(InputError, match=f"'{heading}' seems to give a split.*ignore_split=True"):
        list_splits(tmp_path, make_rows(values), heading)
    assert list_splits(tmp_path, make_rows(values), heading, ignore_split=True) == ",,"


@pytest.mark.parametrize(
    ("heading", "values"), [("arm", "control,control,test"), ("smoker", "0,0,1"), ("phase", "1,2,2")]
)
def test_index_dataset_reads_no_split_from_an_attribute_column(tmp_path, heading, values):
    assert list_splits(tmp_path, make_rows(values), heading) == ",,"

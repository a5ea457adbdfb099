import pytest

from clogcd import InputError
from clogcd.data.index.dataset_index import COLUMNS
from clogcd.data.index.table_discovery import index_label_tables

LESION_TABLE = "lesion_id,image_id,finding\nL1,x1,nv\nL1,x2,nv\nL2,x3,mel\n"
SPLIT_IMAGES = ["train/1.jpg", "train/2.jpg", "valid/1.jpg", "test/1.jpg"]
SPLIT_TABLES = {
    "train/_classes.csv": "filename, a, b\n1.jpg, 1, 0\n2.jpg, 0, 1\n",
    "valid/_classes.csv": "filename, b, a\n1.jpg, 1, 0\n",
    "test/_classes.csv": "filename, a, b\n1.jpg, 1, 0\n",
}


def index_files(root, images, tables, columns=COLUMNS, **user_headings):
    for name, content in (dict.fromkeys(images, "") | tables).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return index_label_tables(root, user_headings, columns)


@pytest.mark.parametrize(
    ("images", "table"),
    [
        (["x1.jpg", "x2.jpg", "x3.jpg"], "metadata.csv"),
        (["dermoscopy/x1.jpg", "dermoscopy/x2.jpg", "dermoscopy/x3.jpg"], "metadata.csv"),
        (["HAM_images_part_1/x1.jpg", "HAM_images_part_1/x2.jpg", "HAM_images_part_2/x3.jpg"], "metadata.csv"),
        (["top/images/x1.jpg", "top/images/x2.jpg", "top/images/x3.jpg"], "top/tables/ground_truth.csv"),
    ],
)
def test_index_label_tables_reads_the_table_of_unsorted_images(tmp_path, images, table):
    tables = {table: LESION_TABLE, "pixels.csv": "pixel0,finding\n9,a\n", "sites.csv": "image,site\nx1,back\n"}
    dataset_index = index_files(tmp_path, images, tables, label="finding")
    assert list(dataset_index.rows.path) == images and list(dataset_index.rows.label) == ["nv", "nv", "mel"]
    assert dataset_index.metadata.to_dict("list") == {"lesion_id": ["L1", "L1", "L2"], "site": ["back", "", ""]}


@pytest.mark.parametrize("images", [["a/x1.jpg", "b/x3.jpg"], ["grade_1/x1.jpg", "grade_2/x3.jpg"], ["mel/x3.jpg"]])
def test_index_label_tables_leaves_class_directories(tmp_path, images):
    assert index_files(tmp_path, images, {"m.csv": "image,label,patient\nx1,u,P\nx3,u,Q\n"}) is None


def test_index_label_tables_merges_the_tables_of_split_directories(tmp_path):
    rows = index_files(tmp_path, SPLIT_IMAGES, SPLIT_TABLES).rows
    assert rows[["path", "label", "split"]].to_numpy().tolist() == [
        ["test/1.jpg", "a", "test"],
        ["train/1.jpg", "a", "train"],
        ["train/2.jpg", "b", "train"],
        ["valid/1.jpg", "b", "val"],
    ]
    assert rows["where"][2] == "row 3 of train/_classes.csv"
    assert not index_files(tmp_path, SPLIT_IMAGES, SPLIT_TABLES, ["path", "label"]).rows.split.any()


def test_index_label_tables_skips_a_competition_test_set(tmp_path):
    tables = {
        "train.csv": "id_code,diagnosis\nx1,0\nx2,1\n",
        "test.csv": "id_code\nx3\n",
        "sample_submission.csv": "id_code,diagnosis\nx3,0\n",
    }
    dataset_index = index_files(tmp_path, ["train_images/x1.png", "train_images/x2.png", "test_images/x3.png"], tables)
    assert list(dataset_index.rows.label) == ["0", "1"] and not dataset_index.rows.split.any()
    assert dataset_index.ignored_counts["images that no label table lists"] == 1


@pytest.mark.parametrize(
    ("images", "tables", "message"),
    [
        (["images/x1.jpg"], {"m.csv": LESION_TABLE}, r"m\.csv has no column 'label'.*`label_column`"),
        (["1.jpg"], dict.fromkeys(["a.csv", "b.csv"], "path,label\n1.jpg,a\n"), "label tables 'a.csv', 'b.csv'"),
        (SPLIT_IMAGES, SPLIT_TABLES | {"test/_classes.csv": "filename,a,b\n1.jpg,1,1\n"}, "several classes"),
        (SPLIT_IMAGES, SPLIT_TABLES | {"test/_classes.csv": "\0\0"}, "not a text table"),
        (SPLIT_IMAGES, SPLIT_TABLES | {"test/_classes.csv": ""}, "is empty"),
    ],
)
def test_index_label_tables_errors_name_the_cause(tmp_path, images, tables, message):
    with pytest.raises(InputError, match=message):
        index_files(tmp_path, images, tables)

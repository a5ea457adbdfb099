import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clogcd import InputError
from clogcd.data.index.directories import index_directory
from clogcd.data.index.layouts import infer_layout
from clogcd.data.index.tables import index_table

NUMBERS = ",".join(map(str, range(1, 13)))
LONG_NUMBERS = ",".join(map(str, range(10253, 10265)))
SURNAMES = "Adams,Baker,Clark,Davis,Evans,Frank,Green,Hills,Irwin"


def expand_paths(*patterns):
    """Expands `a,b/c` to `a/c` and `b/c`."""
    levels = ([level.split(",") for level in pattern.split("/")] for pattern in patterns)
    return ["/".join(names) for level in levels for names in itertools.product(*level)]


def write_files(root, *patterns):
    for path in expand_paths(*patterns):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def index_patterns(root, *patterns, **options):
    return index_directory(write_files(root, *(f"{pattern}/1.png" for pattern in patterns)), **options)


SPLIT_NAMES = [
    {"seg_train": "train", "seg_test": "test"},
    {"Train_Set": "train", "val_data": "val", "Test Set": "test"},
    {"Training Data": "train", "holdout": "test"},
    {"xtrain": "train", "xtest": "test"},
    {"trainset": "train", "testset": "test"},
    {"TrainImages": "train", "eval": "val", "test1": "test"},
    {"1_train": "train", "2_eval": "test"},
    {"ISIC2018_Task3_Training_Input": "train", "ISIC2018_Task3_Test_Input": "test"},
    {"TRAIN": "train", "external test": "test", "Held-out": "test"},
]


@pytest.mark.parametrize("splits", SPLIT_NAMES)
@pytest.mark.parametrize("template", ["{s}/{c}", "{s}/{s}/{c}", "top/{s}/xrays/{c}", "{c}/{s}", "{c}/{s}/p{s_index}"])
def test_split_directories_give_the_split_in_directories_and_tables(tmp_path, splits, template):
    expected = {
        template.format(s=name, c=label, s_index=index) + "/1.png": (label, split)
        for index, (name, split) in enumerate(splits.items())
        for label in ("cyst", "stone")
    }
    write_files(tmp_path / "data", *expected)
    (tmp_path / "t.csv").write_text("path,label\n" + "\n".join(f"{path},{row[0]}" for path, row in expected.items()))
    for dataset_index in (index_directory(tmp_path / "data"), index_table(tmp_path / "t.csv")):
        assert {row.path: (row.label, row.split) for row in dataset_index.rows.itertuples()} == expected


def test_index_directory_skips_unlabeled_directories(tmp_path):
    write_files(tmp_path, "test1/9.png")
    dataset_index = index_patterns(tmp_path, "seg_train/seg_train/a,b", "seg_test/seg_test/a", "seg_pred/seg_pred")
    assert list(dataset_index.rows.split + dataset_index.rows.label) == ["testa", "traina", "trainb"]
    assert dataset_index.ignored_counts == {"images outside the class directories": 2}


def test_index_directory_keeps_the_only_class_of_a_split(tmp_path):
    rows = index_patterns(tmp_path, "train/a,b/p1,p2", "test/a/p1,p2").rows
    assert list(rows.label) == ["a", "a", "a", "a", "b", "b"]


@pytest.mark.parametrize(
    "pattern",
    [
        "strain,testis,latest,valve",
        "stress test,control",
        "stress test,rest test/p1,p2",
        "strength training,stress test",
        "valid,invalid",
        "Test1,Test2",
        "case,control",
        "0,1,2,3,4,5,6,7,8,9",
        "100,200,300,400,500,600,700,800",
        "C500,C501,C502,C503,C504,C505,C506,C507",
        "cyst,stone/images",
        "cyst,stone/40X,100X",
        "0,1,2/left,right",
        "1,2,3/CC,MLO",
        f"cyst,stone/{NUMBERS}",
        f"0,1/{NUMBERS}",
        "1,2,3/patient_1,patient_2",
        "cyst,stone/patient_1,patient_2/0,1",
        "cyst,stone/mild,severe",
        "cyst,stone/type_1,type_2",
        "benign,malignant/mass,calcification",
        "grade 1,grade 2/small,large",
        "0Normal,1Doubtful,2Mild/old,new",
        "left,right/p1,p2,p3",
    ],
)
def test_index_directory_keeps_the_first_level_as_classes(tmp_path, pattern):
    rows = index_patterns(tmp_path, pattern).rows
    assert list(rows.label) == [path.split("/")[0] for path in rows.path] and len(rows) == len(expand_paths(pattern))
    assert not rows.split.any() and not rows.patient.any()


@pytest.mark.parametrize(
    ("patterns", "patient_index", "class_index"),
    [
        ([f"{LONG_NUMBERS}/0,1"], 0, 1),
        ([f"{NUMBERS}/cyst,stone"], 0, 1),
        (["1,2,3/benign,malignant"], 0, 1),
        (["P1,P2,P3/0,1,2,3,4"], 0, 1),
        (["P001,P002/cyst", "P003,P004/stone", "P005/cyst,stone"], 0, 1),
        (["Patient A,Patient B/cyst", "Patient C/stone"], 0, 1),
        (["TCGA-A1-0001,TCGA-B2-0417,TCGA-C8-1202/stroma,lymph"], 0, 1),
        (["train/Adams,Baker/cyst,stone", "test/Clark/cyst,stone"], 1, 2),
        (["train/P1,P2/cyst,stone", "val/P3/stone", "test/P4/cyst,stone"], 1, 2),
        (["train/ct/P1,P2/cyst,stone", "test/ct/P3,P4/cyst"], 2, 3),
        (["top/case_1,case_2/left,right/cyst,stone"], 1, 3),
        (["site_A/pt1,pt2/cyst,stone", "site_B/pt3/cyst,stone"], 1, 2),
    ],
)
def test_index_directory_finds_classes_below_patients(tmp_path, patterns, patient_index, class_index):
    dataset_index = index_patterns(tmp_path, *patterns)
    components = [path.split("/") for path in dataset_index.rows.path]
    assert len(components) == len(expand_paths(*patterns))
    assert list(dataset_index.rows.label) == [names[class_index] for names in components]
    assert list(dataset_index.rows.patient) == [names[patient_index] for names in components]
    assert dataset_index.headings == {"patient": f"directory level {patient_index + 1}"}


def test_index_directory_reads_fold_directories(tmp_path):
    rows = index_patterns(tmp_path, "fold1,fold2/a,b").rows
    assert list(rows.fold + rows.label) == ["fold1a", "fold1b", "fold2a", "fold2b"] and not rows.patient.any()


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["fold1,fold2/train,test/a,b"], "cross-validation folds"),
        (["mass,calcification/benign,malignant"], "could be the directories"),
        ([f"{SURNAMES}/cyst,stone"], "could be the directories"),
        (["1,2,3/cyst,stone"], "could be the directories"),
        (["north,south/train,test/cyst,stone"], "could be the directories"),
        (["P1,P2,P3,P4,P5,P6/cyst,stone", "copy/P1/cyst"], "could be the directories|also at the level"),
        (["patient_1,patient_2,patient_3"], "look like patients"),
        ([",".join(map(str, range(500, 540)))], "look like patients"),
        ([f"{LONG_NUMBERS}/left,right"], "look like patients"),
        (["a/train,test", "b"], "also images in 'b'.*ignore_split=True"),
        (["a,b/test", "a,b"], "also images in 'a'"),
        (["train_a,train_b,test_a,test_b"], "no class directories"),
    ],
)
def test_index_directory_rejects_ambiguous_layouts_but_lists_them_for_a_template(tmp_path, patterns, message):
    with pytest.raises(InputError, match=f"({message}).*--template"):
        index_patterns(tmp_path, *patterns)
    rows = index_directory(tmp_path, labeled=False).rows
    assert len(rows) == len(expand_paths(*patterns)) and not rows.label.any()


@settings(derandomize=True, max_examples=300)
@given(
    labels=st.sets(st.sampled_from(["cyst", "strain", "testis", "valve", "normal", "HER2+", "胃炎"]), min_size=2),
    splits=st.sampled_from([{}, *SPLIT_NAMES]),
    order=st.permutations(["split", "label", "patient"]),
    patient_format=st.sampled_from(["patient_{}", "Case {:02}", "P{:04}", "77{:03}"]),
    wrappers=st.lists(st.sampled_from(["archive", "segmentation data", "v2"]), max_size=2),
    leaf=st.sampled_from([(), ("images",), ("40X",)]),
)
def test_infer_layout_recovers_any_order_of_levels(labels, splits, order, patient_format, wrappers, leaf):
    expected = {}
    for index, (name, split) in enumerate(splits.items() or [("", "")]):
        for number, label in itertools.product(range(1, 4), labels):
            names = {"split": name, "label": label, "patient": patient_format.format(3 * index + number)}
            record = {"label": label, "split": split}
            if order.index("patient") < order.index("label"):
                record["patient"] = names["patient"]
            expected[(*wrappers, *(names[level] for level in order if names[level]), *leaf)] = record
    assert infer_layout(expected).records == expected


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        *(
            (["a,b/images/1.png"], [f"a,b/{name}/1.png"])
            for name in ("lung masks", "labels", "ground truth", "GT", "annotations", "segmentations", "mask")
        ),
        *(
            (["a,b/x1.png"], [f"a,b/{stem}.png"])
            for stem in ("x1_segmentation", "x1-mask", "x1_gt", "mask_x1", "x1_seg", "x1_lung_mask_2", "x1Mask")
        ),
        (["a/x1.png", "b/x2.png"], ["GT/x1_gt.png,x2_gt.png"]),
        (["images/a,b/1.png"], ["Infection Masks/a,b/1.png"]),
        (["a,b/1.png"], ["labels/a,b/1.png"]),
        (["a,b/img_1.png"], ["a,b/mask_1.png"]),
        (["a,b/x1.png"], ["a,b/contours/x1_mask.png"]),
        (["train,test/a,b/1.png"], ["train_labels,test_labels/a,b/1.png"]),
        (["segmentation data/a,b/1.png"], ["segmentation data/a,b/labels/1.png"]),
        (["with_mask,without_mask/1.png"], []),
        (["Mask,No Mask/mask_1.png,2.png"], []),
        (["train,test/mask,nomask,incorrect_mask/1.png"], []),
        (["band,seg,lymphocyte/1.png"], []),
        (["label_0,label_1,other/1.png"], []),
        (["a,b/1_with_mask.png,1.png,unpaired_seg.png"], []),
    ],
)
def test_index_directory_separates_masks_from_images(tmp_path, images, masks):
    dataset_index = index_directory(write_files(tmp_path, *images, *masks))
    assert set(dataset_index.rows.path) == set(expand_paths(*images)) and dataset_index.rows.label.nunique() > 1
    assert dataset_index.ignored_counts["masks"] == len(expand_paths(*masks))


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("Mask", ["a/1.png", "b/2.png", "Mask/3.png"]),
        ("Mask", ["Normal,Mask/1.png"]),
        ("GT", ["a,b,GT/1.png"]),
        ("ground truth", ["a/1.png", "b/2.png", "ground truth/3.png"]),
    ],
)
def test_index_directory_rejects_undecidable_mask_directories(tmp_path, name, paths):
    with pytest.raises(InputError, match=f"'{name}' could hold masks or a class"):
        index_directory(write_files(tmp_path, *paths))

import functools
import hashlib
import http.server
import shutil
import threading
import zipfile
from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import write_class_directories

from clogcd import InputError, read_image
from clogcd.data.dataset import load_dataset
from clogcd.data.downloads import fetch_dataset
from clogcd.data.index.sources import index_dataset
from clogcd.data.manifests import load_manifest
from clogcd.presets import resolve_config


@pytest.fixture
def local_manifest(tmp_path):
    """The brain manifest, pointed at a local server with an archive of the published layout."""
    served_directory = tmp_path / "served"
    served_directory.mkdir()
    with zipfile.ZipFile(served_directory / "part.zip", "w") as archive:
        for number, patient in ((1, "MR04"), (2, "MR04B"), (3, "100360")):
            with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
                file["cjdata/label"] = [[float(number)]]
                file["cjdata/PID"] = np.array([[ord(letter)] for letter in patient], np.uint16)
                image = np.zeros((8, 8), np.int16)
                image[0, number] = 3000
                file["cjdata/image"] = image.T
            archive.write(tmp_path / "x.mat", f"{number}.mat")
    with h5py.File(served_directory / "cvind.mat", "w", userblock_size=512) as file:
        file["cvind"] = [[5.0, 1.0, 2.0]]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served_directory)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    downloads = [
        {
            "file": file.name,
            "url": f"http://127.0.0.1:{server.server_port}/{file.name}",
            "md5": hashlib.md5(file.read_bytes()).hexdigest(),
        }
        for file in sorted(served_directory.iterdir())
    ]
    yield replace(load_manifest("brain"), downloads=downloads)
    server.shutdown()
    server.server_close()


def test_fetch_dataset_downloads_readable_brain_files_once(local_manifest, tmp_path, refusing_address):
    directory = fetch_dataset(local_manifest, tmp_path / "cache")
    dataset = load_dataset(resolve_config(dataset="brain", data_dir=directory).data)
    assert dataset.rows[["label", "patient", "fold", "group"]].to_numpy().tolist() == [
        ["meningioma", "MR04", "5", 0], ["glioma", "MR04B", "1", 0], ["pituitary", "100360", "2", 2],
    ]  # fmt: skip
    assert dataset.is_partial and read_image(directory / "3.mat")[0, 3, 0] == 255
    offline = replace(
        local_manifest, downloads=[download | {"url": refusing_address} for download in local_manifest.downloads]
    )
    assert fetch_dataset(offline, tmp_path / "cache") == directory
    with pytest.raises(InputError, match=r"cannot be reached.*clogcd fetch"):
        fetch_dataset(offline, tmp_path / "empty")


def test_fetch_dataset_deletes_a_file_with_a_wrong_checksum(local_manifest, tmp_path):
    with pytest.raises(InputError, match="checksum"):
        fetch_dataset(
            replace(local_manifest, downloads=[local_manifest.downloads[1] | {"md5": "0" * 32}]), tmp_path / "cache"
        )
    assert not list((tmp_path / "cache").rglob("*.mat")) + list((tmp_path / "cache").rglob("*.zip"))


def test_fetch_dataset_keeps_users_files_in_cache_directory(local_manifest, tmp_path, refusing_address):
    directory = shutil.copytree(tmp_path / "served", tmp_path / "cache" / "data" / "brain")
    downloads = [download | {"url": refusing_address} for download in local_manifest.downloads]
    (directory / "2.mat").write_text("annotated")
    with pytest.raises(InputError, match=r"2\.mat already exists"):
        fetch_dataset(replace(local_manifest, downloads=downloads), tmp_path / "cache")
    assert (directory / "2.mat").read_text() == "annotated"
    (directory / "2.mat").unlink()
    fetch_dataset(replace(local_manifest, downloads=downloads), tmp_path / "cache")
    assert sorted(path.name for path in directory.glob("[!.]*")) == ["1.mat", "2.mat", "3.mat", "cvind.mat", "part.zip"]


@pytest.mark.parametrize(
    ("name", "source"), [("knee", "mendeley"), ("cxr", "kaggle"), ("ffdm", "'False recall', 'Negative'")]
)
def test_index_dataset_names_the_source_of_a_manual_download(name, source):
    with pytest.raises(InputError, match=f"{source}.*`data_dir`"):
        index_dataset(resolve_config(dataset=name).data)


def test_index_dataset_reads_the_first_expert_directory_of_knee(tmp_path):
    write_class_directories(tmp_path / "MedicalExpert-I" / "MedicalExpert-I", {"0Normal": 2, "2Mild": 1})
    write_class_directories(tmp_path / "MedicalExpert-II", {"0Normal": 1, "2Mild": 2})
    assert list(index_dataset(resolve_config(dataset="knee", data_dir=tmp_path).data).rows.label) == [
        "0Normal",
        "0Normal",
        "2Mild",
    ]


def test_index_dataset_takes_the_highest_mias_severity_and_pairs_the_breasts(tmp_path):
    (tmp_path / "Info.txt").write_text("mdb001 G CIRC M 1 2 3\nmdb001 G CIRC B\nmdb002 D NORM \nmdb003 F CALC B\n")
    for number in "123":
        (tmp_path / f"mdb00{number}.pgm").touch()
    rows = index_dataset(resolve_config(dataset="mias", data_dir=tmp_path).data).rows
    assert list(rows.label + rows.patient) == ["malignantp001", "normalp001", "benignp002"]


def test_load_dataset_matches_the_demo_manifest():
    assert not load_dataset(resolve_config(dataset="demo").data).is_partial


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize(
    ("name", "labels", "is_copy"),
    [
        ("knee", ["Normal", "mild"], True),
        ("knee", ["0", "4"], True),
        ("cxr", ["COVID-19", "lung opacity"], True),
        ("brain", ["glioma_tumor", "Pituitary"], True),
        ("cxr", ["01_TUMOR", "02_STROMA"], False),
        ("cxr", ["COVID", "Non-COVID"], False),
        ("brain", ["glioma", "no_tumor"], False),
    ],
)
def test_index_dataset_checks_the_classes_of_a_named_set(tmp_path, name, labels, is_copy, has_table):
    for label in labels:
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.png").touch()
    if has_table:
        (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{label}/1.png,{label}\n" for label in labels))
    config = resolve_config(dataset=name, data_dir=tmp_path).data
    if is_copy:
        assert set(index_dataset(config).rows.label) == set(labels)
    else:
        with pytest.raises(InputError, match=f"{labels[1]}.*those of '{name}'.*pass dataset="):
            index_dataset(config)

"""The layouts in which the named data sets are published."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from clogcd.data.downloads import fetch_dataset
from clogcd.data.index.dataset_index import COLUMNS, DatasetIndex
from clogcd.data.index.directories import index_directory
from clogcd.data.index.side_tables import join_side_tables
from clogcd.data.index.split_names import tokenize_name
from clogcd.data.manifests import Manifest
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.locks import create_file_lock
from clogcd.utils.outputs import OutputDirectory, remove_partial_files
from clogcd.utils.text import normalize_class_name, sort_class_names

BRAIN_CLASSES = {1: "meningioma", 2: "glioma", 3: "pituitary"}
# Tokens that a copy may add to a class name, or omit from it.
FILLER_TOKEN = r"\d+|tumou?rs?|grade|class|kl|images?|cases?"
MIAS_SEVERITY = ("normal", "benign", "malignant")
# Each class's digits, and the fraction of their images that is kept.
DEMO_CLASSES = {"round": ((0, 3, 6, 8, 9), 1.0), "straight": ((1, 4, 7), 0.7), "mixed": ((2, 5), 0.4)}


def locate_named_set(manifest: Manifest, cache: Path) -> Path:
    """Returns the directory of the data set `manifest` in the directory `cache`, after downloading or generating it."""
    if manifest.layout == "digits":
        return _write_digits(cache / "data" / manifest.name)
    return fetch_dataset(manifest, cache)


def index_named_set(
    manifest: Manifest,
    root: Path,
    labeled: bool = True,
    *,
    user_headings: Mapping[str, str] | None = None,
    columns: Collection[str] = COLUMNS,
) -> DatasetIndex:
    """Lists a copy of a named data set, in its published layout or in class directories.

    Args:
        manifest: The data set.
        root: The directory of the copy.
        labeled: Whether every image needs a class.
        user_headings: The headings that the user gave for `columns`, in tables beside the images.
        columns: The columns of `DatasetIndex.rows` that such tables may fill.

    Returns:
        The images.
    """
    readers: dict[str, Callable[[Path], DatasetIndex | None]] = {"cheng-mat": _index_brain, "mias": _index_mias}
    if manifest.layout in readers and (dataset_index := readers[manifest.layout](root)):
        return join_side_tables(dataset_index, root, user_headings or {}, columns, labeled)
    if manifest.directory:
        for pattern in (manifest.directory, f"*/{manifest.directory}", f"*/*/{manifest.directory}"):
            if found := [path for path in sorted(root.glob(pattern)) if "__MACOSX" not in path.parts]:
                return index_directory(found[0], labeled, user_headings=user_headings, columns=columns, source=root)
    return index_directory(root, labeled, user_headings=user_headings, columns=columns)


def check_named_classes(manifest: Manifest, dataset_index: DatasetIndex, source: Path) -> None:
    """Checks that the classes of `dataset_index` are among those of `manifest`, in any spelling.

    Args:
        manifest: The named data set.
        dataset_index: The images of the supposed copy.
        source: The directory of that copy, for the message.

    Raises:
        InputError: If a class is not the data set's, or two classes are the same one.
    """
    found = sort_class_names(dataset_index.rows.label)
    matches = [next((name for name in manifest.counts if _is_same_class(label, name)), None) for label in found]
    if None in matches or len(set(matches)) < len(matches):
        raise InputError(
            f"{source} is not a copy of the data set {manifest.name!r}: its classes are {format_names(found[:12])}"
            f"{' and more' * (len(found) > 12)}, but those of {manifest.name!r} are {format_names(manifest.counts)}. "
            f"To use it as your own data, pass {format_option('dataset', str(source))} without "
            f"{format_option('data_dir')}."
        )


def _is_same_class(label: str, published: str) -> bool:
    """Whether `label` is a variant of `published`: `Normal` or `0` for `0Normal`, `COVID-19`, `glioma_tumor`."""
    label_words, published_words = (
        "".join(token for token in tokenize_name(name) if not re.fullmatch(FILLER_TOKEN, token))
        for name in (label, published)
    )
    has_same_words = label_words.removesuffix("s") == published_words.removesuffix("s")
    if has_same_words or normalize_class_name(label) == normalize_class_name(published):
        return True
    numbers = [[int(number) for number in re.findall(r"\d+", name)] for name in (label, published)]
    return not label_words and bool(numbers[0]) and numbers[0] == numbers[1]


def _index_brain(root: Path) -> DatasetIndex | None:
    import h5py

    files = [path for path in root.rglob("*.mat") if path.stem.isdigit()]
    if not files:
        return None
    folds = _read_brain_folds(root)
    records = []
    for path in files:
        try:
            with h5py.File(path) as file:
                label = BRAIN_CLASSES[int(file["cjdata/label"][()].item())]
                patient = "".join(map(chr, file["cjdata/PID"][()].ravel())).strip()
        except (OSError, KeyError) as error:
            raise InputError(f"{path} is not a valid file of the brain data set: {error}") from error
        name, fold = path.relative_to(root).as_posix(), folds.get(int(path.stem), "")
        records.append({"path": name, "label": label, "patient": patient, "fold": fold})
    return DatasetIndex.from_records(root, records, headings={"patient": "PID"})


def _read_brain_folds(root: Path) -> dict[int, str]:
    import h5py
    from scipy.io import loadmat

    path = next(root.rglob("cvind.mat"), None)
    if path is None:
        return {}
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            folds = file["cvind"][()]
    else:
        folds = loadmat(path)["cvind"]
    return {number: str(int(fold)) for number, fold in enumerate(folds.ravel(), 1)}


def _index_mias(root: Path) -> DatasetIndex | None:
    info_file = next(root.rglob("Info.txt"), None)
    if info_file is None:
        return None
    max_severities: dict[str, int] = {}
    for cells in map(str.split, info_file.read_text(encoding="latin-1").splitlines()):
        if len(cells) >= 3 and cells[0].startswith("mdb") and cells[0][3:].isdigit():
            severity = {"B": 1, "M": 2}.get("".join(cells[3:4]), 0)
            max_severities[cells[0]] = max(severity, max_severities.get(cells[0], 0))
    records = [
        {
            "path": f"{name}.pgm",
            "label": MIAS_SEVERITY[severity],
            "patient": f"p{(int(name[3:]) + 1) // 2:03}",
        }
        for name, severity in max_severities.items()
        if (info_file.parent / f"{name}.pgm").exists()
    ]
    return (
        DatasetIndex.from_records(info_file.parent, records, headings={"patient": "file number"}) if records else None
    )


def _write_digits(directory: Path) -> Path:
    """Writes scikit-learn's digits as `<class>/<digit>/<number>.png`, where the digit is the true sub-class."""
    if (directory / ".done").exists():  # without the lock, so that a read-only cache works
        return directory
    from sklearn.datasets import load_digits

    digits = load_digits()
    with create_file_lock(directory / ".lock"):
        remove_partial_files(directory)
        with OutputDirectory(directory, "fetch", "cache_dir").stage_files() as staging_directory:
            for name, (class_digits, fraction) in DEMO_CLASSES.items():
                for digit in class_digits:
                    indices = np.flatnonzero(digits.target == digit)
                    (digit_directory := staging_directory / name / str(digit)).mkdir(parents=True)
                    for index in indices[: round(fraction * len(indices))]:
                        pixels = (digits.images[index] * 255 / 16).round().astype(np.uint8)
                        Image.fromarray(pixels).save(digit_directory / f"{index}.png")
        (directory / ".done").touch()
    return directory

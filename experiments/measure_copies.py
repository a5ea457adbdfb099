"""The copy detector on real images: how many altered copies it finds, and whether it joins different patients."""

import argparse
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from clogcd.data.components import label_components
from clogcd.data.copies.detector import find_copies
from clogcd.data.copies.pairs import reduce_image
from clogcd.data.dataset import Dataset, load_dataset
from clogcd.data.images import decode_image
from clogcd.data.splits import make_splits
from clogcd.presets import resolve_config

type Rng = np.random.Generator
RIGHT_ANGLES = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


def crop_image(image: Image.Image, fractions: np.ndarray) -> Image.Image:
    """Removes `fractions` of the width and the height from the left, top, right and bottom."""
    left, top, right, bottom = np.abs(fractions - (0, 0, 1, 1)) * (image.size * 2)
    return image.crop((round(left), round(top), round(right), round(bottom)))


def apply_gamma(image: Image.Image, rng: Rng) -> Image.Image:
    table = np.linspace(0, 1, 256) ** rng.choice([0.5, 0.7, 1.5, 2]) * 255
    return image.point(table.round().astype(int).tolist() * len(image.getbands()))


def recompress_image(image: Image.Image, quality: int) -> Image.Image:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return Image.open(stream)


def rotate_image(image: Image.Image, rng: Rng) -> Image.Image:
    return image.rotate(rng.choice([-1, 1]) * rng.uniform(5, 15), Image.Resampling.BILINEAR)


ALTERATIONS: dict[str, Callable[[Image.Image, Rng], Image.Image]] = {
    "crop, 0 to 15% a side": lambda image, rng: crop_image(image, rng.uniform(0, 0.15, 4)),
    "crop, 15% a side, enlarged": lambda image, _: crop_image(image, np.full(4, 0.15)).resize(image.size),
    "shift, up to 12%": lambda image, rng: image.rotate(0, translate=tuple(rng.uniform(-0.12, 0.12, 2) * image.size)),
    "rotation, 5 to 15°": rotate_image,
    "right angle": lambda image, rng: image.transpose(RIGHT_ANGLES[rng.integers(3)]),
    "mirror": lambda image, _: ImageOps.mirror(image),
    "half size": lambda image, _: image.resize((image.width // 2, image.height // 2)),
    "stretch to 224×224": lambda image, _: image.resize((224, 224)),
    "gamma, 0.5 to 2": apply_gamma,
    "equalization": lambda image, _: ImageOps.equalize(image),
    "JPEG, quality 60": lambda image, _: recompress_image(image, 60),
    "rotation, crop, gamma, mirror, JPEG": lambda image, rng: recompress_image(
        ImageOps.mirror(apply_gamma(crop_image(rotate_image(image, rng), rng.uniform(0, 0.1, 4)), rng)), 80
    ),
}


def measure_recall(dataset: Dataset, copy_count: int, rng: Rng) -> pd.Series:
    """Adds `copy_count` copies of each kind to the whole data set, and returns the percentage that is found."""
    count = len(dataset.rows)
    kinds = np.repeat(list(ALTERATIONS), copy_count)
    originals = np.resize(rng.permutation(count), len(kinds))  # an image is used again only when all have been
    images = [dataset.pixels.search_images[index] for index in range(count)]
    for kind, path in zip(kinds, dataset.rows.path[originals], strict=True):
        images.append(reduce_image(ALTERATIONS[kind](decode_image(dataset.root / path).image, rng)))
    pairs = find_copies(images, [*dataset.rows.digest, *map(str, range(len(kinds)))])
    groups = label_components(len(images), [pair[:2] for pair in pairs])
    return 100 * pd.Series(groups[count:] == groups[originals]).groupby(kinds, sort=False).mean()


def measure_leakage(dataset: Dataset, pairs: pd.DataFrame, split_seed: int) -> float:
    """Returns the percentage of test images with a copy in training, by `pairs` of path suffixes."""
    (assignments,) = make_splits(dataset.rows, resolve_config(split_seed=split_seed).split)
    suffixes = pd.Index(["/".join(path.split("/")[-2:]) for path in dataset.rows.path])
    groups = label_components(len(assignments), np.column_stack([suffixes.get_indexer(pairs[name]) for name in pairs]))
    return 100 * float(np.isin(groups[assignments == "test"], groups[assignments == "train"]).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="as for clogcd train")
    parser.add_argument("--data-dir", help="a copy of a named data set")
    parser.add_argument("--copies", type=int, default=60, help="copies of each kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pairs", type=Path, help="a CSV file of known copies, with the columns first and second")
    arguments = parser.parse_args()
    dataset = load_dataset(resolve_config(dataset=arguments.dataset, data_dir=arguments.data_dir).data)
    rows, id_count = dataset.rows, len(set(dataset.grouping.id_groups))
    print(f"{len(rows)} images, {id_count} groups by ID, {rows.group.nunique()} with the copies")
    if arguments.pairs:
        known = pd.read_csv(arguments.pairs)[["first", "second"]]
        print("Test images with a known copy in training, %:", [measure_leakage(dataset, known, s) for s in range(5)])
    print(measure_recall(dataset, arguments.copies, np.random.default_rng(arguments.seed)).round(1).to_string())

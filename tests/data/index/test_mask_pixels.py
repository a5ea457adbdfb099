import numpy as np
import pytest
from PIL import Image

from clogcd.data.index import mask_pixels
from clogcd.data.index.directories import index_directory

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
BINARY = np.pad(np.full((32, 32), 255, np.uint8), 16)
SUPERPIXELS = np.arange(32, dtype=np.uint8).reshape(16, 2).repeat(4, axis=0).repeat(32, axis=1)
SMALL_FOREGROUND = np.pad(NOISE[:12, :12], 26)


def write_images(root, template, pixels, labels="ab"):
    paths = {template.format(c=label, n=number) for label in labels for number in range(4)}
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if pixels is None:
            (root / path).touch()
        else:
            Image.fromarray(pixels).save(root / path)
    return paths


@pytest.mark.parametrize(
    ("images", "masks", "pixels"),
    [
        ("{c}/x{n}.png", "{c}/ROI/x{n}.png", BINARY),
        ("{c}/x{n}.png", "ROI/{c}/x{n}.png", BINARY),
        ("{c}/fotos/x{n}.png", "{c}/mascaras/x{n}.png", BINARY),
        ("{c}/x{n}.png", "{c}/x{n}_anno.bmp", BINARY),
        ("{c}/x{n}.png", "{c}/x{n}-d.png", BINARY),
        ("{c}/x{n}.png", "{c}/roi_x{n}.png", BINARY),
        ("{c}/x{n}.png", "{c}/x{n}_superpixels.png", SUPERPIXELS),
    ],
)
def test_index_directory_skips_paired_label_maps(tmp_path, images, masks, pixels):
    expected = write_images(tmp_path, images, NOISE)
    write_images(tmp_path, masks, pixels)
    dataset_index = index_directory(tmp_path)
    assert set(dataset_index.rows.path) == expected and dataset_index.ignored_counts["masks"] == 8


@pytest.mark.parametrize(
    ("first", "second"), [(NOISE, NOISE.T), (NOISE, SMALL_FOREGROUND), (BINARY, BINARY), (NOISE, None), (None, BINARY)]
)
@pytest.mark.parametrize("templates", [("{c}/CC/{n}.png", "{c}/MLO/{n}.png"), ("{c}/x{n}.png", "{c}/x{n}_rot90.png")])
def test_index_directory_keeps_paired_images(tmp_path, templates, first, second):
    expected = write_images(tmp_path, templates[0], first) | write_images(tmp_path, templates[1], second)
    assert set(index_directory(tmp_path).rows.path) == expected


@pytest.mark.parametrize("template", ["{c}/{n}.png", "train/{c}/{n}.png", "{c}/{c}_{n}.png"])
def test_index_directory_opens_no_file_without_pairs(tmp_path, monkeypatch, template):
    monkeypatch.setattr(mask_pixels, "read_image", lambda path: pytest.fail(f"opened {path}"))
    expected = write_images(tmp_path, template, NOISE, "a") | write_images(tmp_path, template, BINARY, "b")
    assert set(index_directory(tmp_path).rows.path) == expected

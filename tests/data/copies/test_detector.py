import io

import numpy as np
import pytest
from helpers import make_texture, to_uint8
from PIL import Image, ImageDraw, ImageOps

from clogcd.data.components import label_components
from clogcd.data.copies import candidates
from clogcd.data.copies.detector import find_copies
from clogcd.data.copies.pairs import reduce_image

SIDE = 160
RADIUS = np.hypot(*np.mgrid[:SIDE, :SIDE] - SIDE / 2)
IS_GRID = (np.mgrid[:SIDE, :SIDE] % 8 == 0).any(axis=0)


def make_scans(count, seed=0):
    """One anatomy inside a bright ring, with each patient's own texture. Their pixels correlate above 0.95."""
    rng = np.random.default_rng(seed)
    anatomy = 110 + 25 * make_texture(np.random.default_rng(99), sigma=9) + 90 * (RADIUS > 68)
    return [Image.fromarray(to_uint8((anatomy + 8 * make_texture(rng)) * (RADIUS < 74))) for _ in range(count)]


def search_images(images, **options):
    return find_copies(list(map(reduce_image, images)), [image.tobytes() for image in images], **options)


def recompress_image(image):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=60)
    return Image.open(stream)


ALTERATIONS = {
    "exact": [lambda image: image.copy()],
    "near": [
        lambda image: image.crop((24, 24, 136, 136)).resize(image.size),
        lambda image: image.crop((20, 0, 160, 136)),
        lambda image: image.rotate(0, translate=(15, -9)),
        lambda image: image.rotate(15, Image.Resampling.BILINEAR),
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda image: image.resize((400, 160)),
        lambda image: image.resize((80, 80)),
        lambda image: image.point(lambda value: 255 * (value / 255) ** 2),
        lambda image: image.convert("RGB").point(lambda value: value // 2),
        ImageOps.equalize,
        recompress_image,
    ],
    "mirrored": [ImageOps.mirror, lambda image: ImageOps.flip(image.rotate(-10).crop((10, 10, 150, 150)))],
}


@pytest.mark.parametrize("leaf_size", [512, 64])
def test_find_copies_finds_each_alteration_without_false_positives(monkeypatch, leaf_size):
    monkeypatch.setattr(candidates, "LEAF_SIZE", leaf_size)
    scans = make_scans(40)
    assert np.corrcoef(np.ravel(scans[0]), np.ravel(scans[1]))[0, 1] > 0.95
    alterations = [(kind, alter) for kind, functions in ALTERATIONS.items() for alter in functions]
    copies = [alter(scan) for scan, (_, alter) in zip(scans, alterations, strict=False)]
    expected = [(index, 40 + index, kind) for index, (kind, _) in enumerate(alterations)]
    assert search_images(scans + copies) == expected


def test_find_copies_finds_a_distant_copy_despite_nearer_ones():
    first, *others = make_scans(10)
    distant = first.rotate(12).crop((20, 20, 140, 140))
    close = [image.point(lambda value, gain=gain: value * gain) for image in (first, distant) for gain in (1, 0.9, 0.8)]
    pairs = search_images([*close, *others])
    assert label_components(15, [pair[:2] for pair in pairs]).tolist() == [0] * 6 + list(range(6, 15))


def draw_overlay(pixels):
    image = Image.fromarray(to_uint8(pixels))
    for top in (0, 10, 20, 128, 138, 148):
        ImageDraw.Draw(image).text((2, top), "GENERAL HOSPITAL 7.5MHz G48 D4", fill=255)
    return image


def draw_trace(rng):
    """Three leads of an electrocardiogram on ruled paper."""
    image = Image.fromarray(to_uint8(255.0 - 60 * IS_GRID))
    for top in (30, 80, 130):
        heights = top + rng.normal(0, 1.5, 40) - 20 * (rng.random(40) < 0.12)
        ImageDraw.Draw(image).line(list(zip(range(0, SIDE, 4), heights, strict=True)), fill=0)
    return image


def make_smooth_image(rng):
    return Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    "make_image",
    [
        lambda rng: Image.new("L", (SIDE, SIDE)),
        lambda rng: Image.new("L", (SIDE, 1), 200),
        lambda rng: Image.fromarray(to_uint8(np.linspace(0, 255, SIDE) * np.ones((SIDE, 1)))),
        lambda rng: Image.fromarray(to_uint8(200.0 * (RADIUS < 70))),
        lambda rng: Image.fromarray(to_uint8((200 + 2 * make_texture(rng)) * (RADIUS < 70))),
        lambda rng: Image.fromarray(to_uint8((200 + 3 * make_texture(rng, sigma=20)) * (RADIUS < 70))),
        lambda rng: Image.fromarray(to_uint8(220 - RADIUS**2 / 60 + make_texture(rng, sigma=6))),
        lambda rng: draw_overlay(np.zeros((SIDE, SIDE))),
        lambda rng: draw_overlay((90 + 30 * make_texture(rng)) * (RADIUS < 40)),
        make_smooth_image,
        lambda rng: Image.fromarray(to_uint8(np.where(IS_GRID, 230, 100 + 30 * make_texture(rng, sigma=10)))),
        draw_trace,
    ],
    ids=[
        "black",
        "line",
        "gradient",
        "disk",
        "faint disk",
        "smooth disk",
        "vignette",
        "text",
        "framed",
        "smooth",
        "grid",
        "trace",
    ],
)
def test_find_copies_joins_nothing_by_blanks_outlines_or_overlays(make_image):
    rng = np.random.default_rng(0)
    assert search_images([make_image(rng) for _ in range(30)]) == []


def test_find_copies_separates_similar_low_resolution_images():
    scans = [scan.resize((28, 28), Image.Resampling.BILINEAR) for scan in make_scans(40)]
    assert search_images([*scans, ImageOps.mirror(scans[3])]) == [(3, 40, "mirrored")]


def test_find_copies_does_not_compare_reference_images():
    first, second, third = make_scans(3)
    images = [first, first.rotate(5), second, second.rotate(5), third]
    assert search_images(images, reference_count=3) == [(2, 3, "near")]


def test_find_copies_accepts_a_single_image():
    assert search_images(make_scans(1)) == []


def test_find_copies_finds_an_equalized_copy_with_a_dark_background():
    """As in a mammogram, equalization makes steps of the background's lowest levels and flattens the tissue."""
    rng, profile = np.random.default_rng(0), np.clip(1 - (RADIUS / 50) ** 2, 0, None)
    backgrounds = [(make_texture(rng, sigma=4) > 0.5) * (RADIUS < 75) for _ in range(6)]
    scans = [Image.fromarray(to_uint8(profile * (200 + 12 * make_texture(rng)) + each)) for each in backgrounds]
    pairs = search_images([*scans, *map(ImageOps.equalize, scans)])
    assert [pair[:2] for pair in pairs] == [(index, index + 6) for index in range(6)]

import numpy as np
import pytest
from helpers import CPU
from PIL import Image

from clogcd.config.schema import AugmentationConfig
from clogcd.data.augmentation import draw_augmentation
from clogcd.presets import resolve_config
from clogcd.training.data_loader import TrainingDataLoader
from clogcd.training.transforms import resample_images


def augment_images(images, config):
    loader = TrainingDataLoader(images, config, len(images), CPU)
    return np.asarray(loader.assemble_batch(loader[0]["images"], loader.select_step(loader[0], 0))[0])


def test_resample_images_matches_pillow():
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, (20, 24, 37, 1)).astype(np.float32)
    matrices = draw_augmentation(20, (24, 37), AugmentationConfig(warp_share=1, strong_augmentation=True), rng)[:, :6]
    expected = [
        Image.fromarray(image[..., 0]).transform((37, 24), Image.AFFINE, matrix.tolist(), Image.BILINEAR, fillcolor=7)
        for image, matrix in zip(images, matrices, strict=True)
    ]
    assert (np.array(expected) == 7).any()
    np.testing.assert_allclose(resample_images(images, matrices, 7)[..., 0], expected, atol=0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_upright_augmentation_never_flips_vertically(dtype):
    images = np.zeros((50, 32, 48, 3), dtype)
    images[:, 4:12, 6:18] = 200
    augmented = augment_images(images, AugmentationConfig(augmentation="upright", warp_share=1))
    assert augmented[:, 20:].max() == 0
    assert 10 < (augmented[:, :, :24].sum(axis=(1, 2, 3)) > augmented[:, :, 24:].sum(axis=(1, 2, 3))).sum() < 40


def test_dihedral_augmentation_produces_all_eight_symmetries():
    image = np.arange(4, dtype=np.uint8).reshape(2, 2, 1)
    variants = augment_images(np.stack([image] * 99), AugmentationConfig(augmentation="dihedral", warp_share=1))
    expected = {tuple(np.rot90(base, turns).flat) for base in (image, image[::-1]) for turns in range(4)}
    assert {tuple(variant.flat) for variant in variants} == expected


@pytest.mark.parametrize(
    ("settings", "sharp_fraction"),
    [({"preset": "paper"}, 0.5), ({"warp_share": 0.8}, 0.2), ({"warp_share": 0}, 1), ({"warp_share": 1}, 0)],
)
def test_augmentation_leaves_a_fraction_of_images_uninterpolated(settings, sharp_fraction):
    image = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    config = resolve_config(strong_augmentation=False, **settings).augmentation
    batch = augment_images(np.stack([image] * 2000), config)
    fractions = [(batch == variant).all(axis=(1, 2, 3)).mean() for variant in (image, image[:, ::-1])]
    assert fractions == pytest.approx([sharp_fraction / 2] * 2, rel=0.3)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1 / 255, 0), (2 / 255, -1)])
def test_augmentation_jitters_float_and_uint8_images_equally(gain, offset):
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    config = resolve_config(strong_augmentation=True, warp_share=0).augmentation
    expected, actual = (augment_images(each, config) for each in (images, images.astype(np.float32) * gain + offset))
    assert np.abs(expected.mean(axis=(1, 2, 3)) - images.mean(axis=(1, 2, 3))).max() > 20
    np.testing.assert_allclose((actual - offset) / gain, expected, atol=0.01)

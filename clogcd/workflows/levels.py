"""A run's sub-classes at each level, from a `ClassDecomposer` with the run's settings."""

import numpy as np

from clogcd.config.schema import Config, convert_to_json
from clogcd.curriculum.method import METHODS
from clogcd.curriculum.plan import compute_image_sizes
from clogcd.data.arrays import ImageSource, ResizedImages
from clogcd.decomposition.decomposer import ClassDecomposer
from clogcd.models.feature_extractor import FeatureExtractor
from clogcd.models.hardware import detect_hardware
from clogcd.models.registry import get_backbone_spec
from clogcd.utils.io import get_cache_directory, load_cached_json
from clogcd.utils.version import __version__
from clogcd.workflows.unlabelled import hash_images

RANDOM_FEATURE_COUNT = 8


def fit_decomposer(
    config: Config,
    images: ImageSource,
    labels: np.ndarray,
    backbone: FeatureExtractor | None,
    unlabelled: ImageSource | None = None,
) -> ClassDecomposer:
    """Returns the decomposer of `config`, fitted on `images` with their `labels`, and on any `unlabelled` images.

    It sees the images at the size of the first epoch, through the untrained `backbone` if that is built.
    """
    stride = get_backbone_spec(config.model.net).stride
    size = compute_image_sizes(config.augmentation.start_scale, images.shape[1:3], 2, stride)[0]
    # Random weights follow the seed of training, which must not change the sub-classes.
    backbone = None if config.model.weights == "none" else backbone
    decomposer = _build_decomposer(config)
    unlabelled = None if decomposer.features is embed_randomly else unlabelled
    return decomposer.fit(ResizedImages(images, size), labels, unlabelled=unlabelled, backbone=backbone)


def embed_randomly(images: np.ndarray) -> np.ndarray:
    """Returns a random vector for each of `images`, seeded by its hash, so that an image always gets the same one."""
    generators = (np.random.default_rng(list(digest.encode())) for digest in hash_images(images))
    return np.array([generator.standard_normal(RANDOM_FEATURE_COUNT) for generator in generators])


def load_shared_levels(
    config: Config,
    images: ImageSource,
    labels: np.ndarray,
    backbone: FeatureExtractor | None,
    digests: list[str],
    unlabelled: ImageSource | None = None,
) -> np.ndarray:
    """Returns the `levels_` of `fit_decomposer`, cached for all runs with these settings and these image `digests`."""
    parameters = _build_decomposer(config).get_params(deep=False)
    parameters["features"] = convert_to_json(parameters["features"])
    for name in ("net", "weights", "input_scale"):
        parameters[name] = None if config.decomposition.features == "autoencoder" else config.identity[name]
    key = [__version__, parameters, config.data.image_size, config.augmentation.start_scale, digests, labels.tolist()]
    key += [] if unlabelled is None else hash_images(unlabelled)

    def compute_levels() -> list[list[int]]:
        return fit_decomposer(config, images, labels, backbone, unlabelled).levels_.tolist()

    directory = get_cache_directory(config.data.cache_dir) / "levels"
    return np.array(load_cached_json(directory, key, compute_levels, use_lock=True))


def _build_decomposer(config: Config) -> ClassDecomposer:
    is_random = METHODS[config.curriculum.method].has_random_subclasses
    return ClassDecomposer(
        k=config.curriculum.k,
        features=embed_randomly if is_random else config.decomposition.features,
        min_size=config.decomposition.min_subclass_size,
        net=config.model.net,
        weights=config.model.weights,
        input_scale=config.model.input_scale,
        filters=config.decomposition.autoencoder_filters,
        epochs=config.decomposition.autoencoder_epochs,
        precision=detect_hardware(config.run.precision).precision,
        random_state=config.split.split_seed,
    )

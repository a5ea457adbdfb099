"""The settings that follow from the training images: the intensity range, the crop, the shape and mirroring."""

from dataclasses import replace
from typing import Any

import numpy as np

from clogcd.config.schema import Config
from clogcd.data.arrays import ImageSource, ImageSubset
from clogcd.data.dataset import Dataset
from clogcd.data.framing import FULL_BOX, find_foreground, fit_image_size, has_wide_borders
from clogcd.data.mirroring import is_mirror_sensitive
from clogcd.data.preprocessing import Preprocessing
from clogcd.models.registry import get_backbone_spec

MAX_FRAMING_SAMPLE_COUNT = 256
MAX_SIDE_MULTIPLE = 16


def choose_preprocessing(config: Config, dataset: Dataset, splits: list[np.ndarray]) -> dict[str, Any]:
    """Returns config.json's `preprocessing` for `dataset`. Where its `splits` differ in it, `folds` lists each."""
    masks = [assignments == "train" for assignments in splits]
    framing = _choose_framing(config, dataset, np.flatnonzero(masks[0]))  # the folds' models share one input

    def fit_mask(mask: np.ndarray) -> Preprocessing:
        return replace(dataset.fit_preprocessing(mask), **framing)

    if len(set(fitted := list(map(fit_mask, masks)))) == 1:
        return fitted[0].to_json()
    return fit_mask(np.any(masks, axis=0)).to_json() | {"folds": [each.to_json() for each in fitted]}


def choose_mirroring(config: Config, images: ImageSource, targets: np.ndarray, groups: np.ndarray) -> bool:
    """Whether `config` mirrors these training `images`, given their class indices `targets` and their `groups`."""
    mirror = config.augmentation.mirror if config.augmentation.augment else "off"
    return not is_mirror_sensitive(images, targets, groups) if mirror == "auto" else mirror == "on"


def choose_split_mirroring(config: Config, dataset: Dataset, assignments: np.ndarray) -> bool:
    """Applies `choose_mirroring` to the images of `dataset` that `assignments` puts in training."""
    indices = np.flatnonzero(assignments == "train")
    groups = dataset.rows.group.to_numpy()[indices]
    return choose_mirroring(config, ImageSubset(dataset.pixels, indices), dataset.targets[indices], groups)


def apply_mirroring(config: Config, is_mirrored: bool) -> Config:
    """Returns `config` with `is_mirrored` in place of a `mirror` of "auto"."""
    return replace(config, augmentation=replace(config.augmentation, mirror="on" if is_mirrored else "off"))


def _choose_framing(config: Config, dataset: Dataset, indices: np.ndarray) -> dict[str, Any]:
    indices = indices[:: -(-len(indices) // MAX_FRAMING_SAMPLE_COUNT)]
    size, crop, boxes = config.data.image_size, config.data.crop, np.array([FULL_BOX])
    if crop != "off":
        foregrounds = np.array([find_foreground(dataset.pixels.read_search_image(index)) for index in indices])
        if crop == "on" or has_wide_borders(foregrounds):
            crop, boxes = "on", foregrounds
    if config.data.fit_aspect:
        sides = dataset.rows[["width", "height"]].to_numpy()[indices] * (boxes[:, 2:] - boxes[:, :2])
        stride = get_backbone_spec(config.model.net).stride
        size = fit_image_size(size, float(np.median(sides[:, 0] / sides[:, 1])), min(stride, MAX_SIDE_MULTIPLE), stride)
    return {"image_size": size, "is_cropped": crop == "on"}

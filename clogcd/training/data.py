"""What the trainer receives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clogcd.curriculum.samplers import encode_subclasses
from clogcd.data.arrays import ImageSource

type EpochData = tuple[ImageSource, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class TrainingData:
    """Training and validation data. The test images are not here, so nothing can be selected on them.

    Attributes:
        images: The training images.
        targets: Their class indices.
        levels: In column j, each image's sub-class within its class at level j + 1.
        val_images: The validation images.
        val_targets: Their class indices.
        read_epoch: For data that changes: from an epoch and a level to as many new images, their class indices and
            their sub-classes within the class.
        is_hard: If they were searched for, the mask of the hard sub-classes: the training, then the validation images.
    """

    images: ImageSource
    targets: np.ndarray
    levels: np.ndarray
    val_images: ImageSource
    val_targets: np.ndarray
    read_epoch: Callable[[int, int], EpochData] | None = None
    is_hard: np.ndarray | None = None

    def get_hard_subclasses(self) -> list[np.ndarray]:
        """Returns the result of `encode_subclasses` for the training and for the validation images."""
        assert self.is_hard is not None
        subclasses = encode_subclasses(np.concatenate([self.targets, self.val_targets]), self.is_hard)
        return np.split(subclasses, [len(self.targets)])

    def get_labels(self, level: int, max_level: int) -> np.ndarray:
        """Returns each training image's output index at `level`, in a head with `max_level` outputs for each class."""
        return self.targets * max_level + self.levels[:, level - 1]

    def draw_epoch(self, epoch: int, level: int, max_level: int) -> EpochData:
        """Returns the training images of `epoch`, their class indices, and their output indices as in `get_labels`."""
        if not (epoch and self.read_epoch):
            return self.images, self.targets, self.get_labels(level, max_level)
        images, targets, subclasses = self.read_epoch(epoch, level)
        return images, targets, targets * max_level + subclasses

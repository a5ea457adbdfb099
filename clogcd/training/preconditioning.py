"""Fixed preconditioners for SGD. A few directions dominate each layer's inputs, and limit its learning rate."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops
from sklearn.utils.extmath import randomized_svd

from clogcd.data.arrays import ImageSource, ImageSubset, ResizedImages
from clogcd.models.classifier import Classifier
from clogcd.training.optimizers import GradientTransform

SAMPLE_IMAGE_COUNT = 192
MIN_GAIN = 1e-4  # of a gradient along any direction


class LowRankPreconditioner(NamedTuple):
    """Attenuates a kernel's gradient along some directions.

    Attributes:
        directions: Orthonormal columns, in the space of the kernel's input channels.
        attenuations: The fraction of the gradient that is removed along each.
    """

    directions: np.ndarray
    attenuations: np.ndarray

    def __call__(self, gradient: Any) -> Any:
        removed = [
            ops.matmul(self.directions * self.attenuations, ops.matmul(self.directions.T, tap))
            for tap in ops.unstack(ops.reshape(gradient, (-1, *gradient.shape[-2:])))
        ]
        return gradient - ops.reshape(ops.stack(removed), gradient.shape)


def fit_preconditioner(inputs: np.ndarray, rank: int) -> LowRankPreconditioner:
    """Scales the `rank` directions of the rows `inputs` with the largest mean squares down to the last of them."""
    rank = max(1, min(rank, min(inputs.shape) // 2))
    _, singular_values, directions = randomized_svd(inputs, rank, n_iter=3, random_state=0)
    squares = singular_values**2 + np.finfo(np.float32).tiny
    gains = (squares[-1] / squares).clip(min=MIN_GAIN)
    return LowRankPreconditioner(directions.T.astype(np.float32), (1 - gains).astype(np.float32))


def compute_preconditioners(
    classifier: Classifier, images: ImageSource, image_size: tuple[int, ...], rank: int
) -> GradientTransform | None:
    """Fits each trained kernel's preconditioner, and sets the center of a centered head, from the initial weights.

    Args:
        classifier: The untrained classifier.
        images: The training images, of which a sample is used.
        image_size: The first epoch's height and width.
        rank: The rank of each preconditioner; 0 for none.
    """
    head = classifier.head
    if not (rank or head.is_centered):
        return None
    rng = np.random.default_rng(classifier.seed)
    convolutions = classifier.preconditioned_layers
    sample = ResizedImages(ImageSubset(images, rng.permutation(len(images))[:SAMPLE_IMAGE_COUNT]), image_size)
    names = ["pooled", *(f"input_{index}" for index in range(len(convolutions)))]
    outputs = classifier.feature_extractor.extract_outputs(sample, names)
    features, *inputs = (values.reshape(-1, values.shape[-1]).astype(np.float32) for values in outputs)
    if head.is_centered:
        head.center.assign(features.mean(axis=0))
        features -= features.mean(axis=0)
    if not rank:
        return None
    pairs = zip([head, *convolutions], [features, *inputs], strict=True)
    by_kernel = {id(layer.kernel): fit_preconditioner(rows, rank) for layer, rows in pairs}
    return lambda gradient, weight: by_kernel[id(weight)](gradient) if id(weight) in by_kernel else gradient

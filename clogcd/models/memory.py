"""Memory limits, and an estimate of what training needs. Importing this does not load Keras."""

import numpy as np

from clogcd.config.schema import ModelConfig, OptimizerConfig
from clogcd.models.registry import get_backbone_spec

MAX_CACHED_ACTIVATION_BYTES = 0.5e9
PRECONDITIONER_GIGABYTES = 1.0  # every layer's output for one batch of the sample
# The fraction of a full step's activations that is kept with 0 to 4 of five blocks frozen.
TRAINED_FRACTIONS = (1.0, 0.9, 0.6, 0.4, 0.25)


def estimate_gigabytes(
    model: ModelConfig, optimizer: OptimizerConfig, image_size: tuple[int, ...], precision: str
) -> float | None:
    """Returns the peak memory of a run with these settings, or None for a custom backbone."""
    spec = get_backbone_spec(model.net)
    if not spec.block_starts:
        return None
    trained_fraction = np.interp(model.frozen_blocks / len(spec.block_starts), np.linspace(0, 1, 5), TRAINED_FRACTIONS)
    image_count = optimizer.batch_size * np.prod(image_size) / 224**2
    activations = (
        spec.megabytes_per_image / 1000 * image_count * trained_fraction * (1 if precision == "float32" else 0.5)
    )
    cache = MAX_CACHED_ACTIVATION_BYTES / 1e9 if model.frozen_blocks else 0  # it reuses the preconditioners' memory
    return float(
        spec.base_gigabytes + activations + (PRECONDITIONER_GIGABYTES if optimizer.preconditioner_rank else cache)
    )

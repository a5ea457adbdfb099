"""Turns the `net` setting into a Keras model, and prepares that model for training."""

from typing import Any

import keras
import numpy as np
from keras import layers

from clogcd.models.graphs import check_functional, copy_model
from clogcd.models.registry import BACKBONES, BackboneSpec
from clogcd.models.weights import DEPTHWISE_LAYERS, load_torch_weights
from clogcd.utils.errors import InputError, format_option

IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
INITIAL_LAYER_SCALE = 0.1
INPUT_SCALES: dict[str, tuple[Any, Any]] = {
    "imagenet": ((1 / 255 / IMAGENET_STD).tolist(), (-IMAGENET_MEAN / IMAGENET_STD).tolist()),
    "raw": (1.0, 0.0),
    "unit": (1 / 255, 0.0),
    "symmetric": (1 / 127.5, -1.0),
}


def load_backbone(
    net: str | keras.Model,
    image_size: tuple[int, ...],
    weights: str = "imagenet",
    seed: int = 0,
    precision: str = "float32",
) -> keras.Model:
    """Returns a backbone with weights of its own.

    Args:
        net: The name of a built-in backbone, a `.keras` file, or a model, which is copied.
        image_size: The height and width of its images.
        weights: For a built-in backbone: "imagenet", "none", a safetensors file or a Hugging Face repository.
        seed: The seed of the weights under "none".
        precision: The dtype policy.

    Raises:
        InputError: If the model or the weights cannot be loaded.
    """
    if isinstance(net, keras.Model):
        return copy_model(net, precision)
    if net not in BACKBONES:
        try:
            loaded = keras.saving.load_model(net, compile=False)
        except (ValueError, TypeError, OSError, KeyError) as error:
            raise InputError(f"Cannot load the backbone {net}: {error}") from error
        return copy_model(loaded, precision)
    spec = BACKBONES[net]
    model = spec.build(image_size)
    for layer in model.layers:
        layer.dtype_policy = "float32" if spec.requires_float32(layer) else precision
    if weights == "none":
        _initialize_kernels(model, np.random.default_rng(seed))
    else:
        load_torch_weights(model, spec.fetch_weights(weights), spec)
    return model


def check_backbone(backbone: keras.Model, image_shape: tuple[int, ...]) -> None:
    """Raises InputError unless `backbone` is functional, takes images of `image_shape`, and has one output."""
    check_functional(backbone)
    expected = tuple(backbone.inputs[0].shape[1:])
    if len(expected) != 3 or any(
        size not in (None, actual) for size, actual in zip(expected, image_shape, strict=True)
    ):
        raise InputError(
            f"The backbone takes images of shape {expected}, but they are {image_shape}. "
            f"See {format_option('image_size')}."
        )
    if len(backbone.outputs) != 1 or len(backbone.outputs[0].shape) not in (2, 3, 4):
        raise InputError(f"The backbone must output one tensor of features; it outputs {backbone.outputs}.")


def build_input_scaling(input_scale: str) -> keras.Layer:
    """Returns the layer that applies the normalization `input_scale` to pixels from 0 to 255."""
    return layers.Rescaling(*INPUT_SCALES[input_scale], dtype="float32", name="input_scale")


def freeze_blocks(model: keras.Model, spec: BackboneSpec, block_count: int) -> None:
    """Freezes the first `block_count` blocks of `model`, counting the stem, as `spec` divides it."""
    for block in spec.get_blocks(model)[:block_count]:
        for layer in block:
            layer.trainable = False


def find_block_output(model: keras.Model, spec: BackboneSpec, block_count: int) -> Any:
    """Returns the tensor between the first `block_count` blocks of `model` and the rest."""
    # The next block's padding belongs to one of its branches, and the shortcut bypasses it.
    *_, last = (
        layer for layer in spec.get_blocks(model)[block_count - 1] if not isinstance(layer, layers.ZeroPadding2D)
    )
    return last.output


def _initialize_kernels(model: keras.Model, rng: np.random.Generator) -> None:
    """He initialization from `rng`, which leaves Keras's global seed alone."""
    for layer in model.layers:
        if (kernel := getattr(layer, "kernel", None)) is None:
            continue
        shape = tuple(kernel.shape)
        input_count = np.prod(shape[:-2] if isinstance(layer, DEPTHWISE_LAYERS) else shape[:-1])
        if input_count == 1:
            kernel.assign(np.full(shape, INITIAL_LAYER_SCALE, np.float32))
        else:
            kernel.assign(rng.standard_normal(shape, np.float32) * (2 / input_count) ** 0.5)
        if isinstance(layer, layers.EinsumDense):  # position embeddings
            layer.bias.assign(rng.standard_normal(layer.bias.shape, np.float32) * INITIAL_LAYER_SCALE)

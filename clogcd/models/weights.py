"""Assigns a PyTorch checkpoint to a built-in backbone."""

import re
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from clogcd.models.registry import BackboneSpec
from clogcd.utils.errors import InputError

TORCH_WEIGHT_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
DEPTHWISE_LAYERS = (keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D)


def load_torch_weights(model: keras.Model, path: Path, spec: BackboneSpec) -> None:
    """Assigns the safetensors file `path`, with the names of timm or of transformers, to the `model` of `spec`.

    Raises:
        InputError: If the file is corrupt, or holds another architecture.
    """
    try:
        tensors = {_translate_key(key, spec): value.astype(np.float32) for key, value in load_file(path).items()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is not a safetensors file of {spec.name} weights: {error}") from error
    problem = f"{path} does not hold the weights of {spec.name}"
    try:
        tensors = spec.convert_checkpoint(tensors, model.input_shape[1:3])
    except (KeyError, ValueError) as error:
        raise InputError(f"{problem}: a tensor is missing or has another shape ({error}).") from error
    used_keys = set()
    for index, layer in enumerate(layer for layer in model.layers if layer.weights):
        for weight in layer.weights:
            is_layer_scale = isinstance(layer, DEPTHWISE_LAYERS) and max(layer.kernel_size) == 1
            suffix = "gamma" if is_layer_scale else TORCH_WEIGHT_NAMES[weight.name]
            key = f"{spec.get_checkpoint_layer_name(layer.name, index)}_{suffix}"
            value = _convert_layout(tensors.get(key, np.empty(0)), layer, weight)
            if value.shape != tuple(weight.shape):
                raise InputError(f"{problem}: {key} is missing or has another shape.")
            weight.assign(value)
            used_keys.add(key)
    # A deeper network of the same family has every tensor of a shallower one.
    patterns = {re.sub(r"\d+", "", key) for key in used_keys}
    if unused := sorted(key for key in tensors.keys() - used_keys if re.sub(r"\d+", "", key) in patterns):
        raise InputError(f"{problem}: it has more layers, such as {unused[0]}.")


def _translate_key(key: str, spec: BackboneSpec) -> str:
    key = key.replace(".", "_")
    for pattern, replacement in spec.transformers_names.items():
        key = re.sub(pattern, replacement, key)
    return key


def _convert_layout(value: np.ndarray, layer: keras.Layer, weight: keras.Variable) -> np.ndarray:
    """PyTorch's kernels have the axes (outputs, inputs, *positions), and Keras's (*positions, inputs, outputs)."""
    if weight.name != "kernel":
        return value
    if value.ndim == 1:  # a layer scale
        return value.reshape(*[1] * (weight.ndim - 2), -1, 1)
    value = np.moveaxis(value, (0, 1), (-1, -2))
    return value.swapaxes(-1, -2) if isinstance(layer, DEPTHWISE_LAYERS) else value

"""Copies and traverses functional Keras models."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from clogcd.utils.errors import InputError


def is_functional(model: keras.Model) -> bool:
    """Whether `model` is a graph of layers from a `keras.Input`, as a subclassed model is not."""
    return bool(getattr(model, "inputs", None))


def check_functional(model: keras.Model) -> None:
    """Raises InputError unless `model` is functional."""
    if not is_functional(model):
        raise InputError(
            f"The backbone {model.name!r} must be a functional or Sequential model that starts with a "
            "keras.Input. Turn a subclassed model into one with `keras.Model(inputs, model.call(inputs))`."
        )


def is_nested_model(layer: keras.Operation) -> bool:
    """Whether `layer` is itself a functional model with one input, and can be copied layer by layer."""
    is_graph = isinstance(layer, keras.Model) and is_functional(layer) and len(layer.inputs) == 1
    return is_graph and not has_own_config(layer)


def has_own_config(model: keras.Model) -> bool:
    """Whether `model` serializes itself, as keras-hub's backbones do. Its layers need not be serializable."""
    return not type(model).get_config.__module__.startswith("keras.")


def convert_to_functional(model: keras.Model) -> keras.Model:
    """Returns an uncompiled functional model with one input that shares the layers of `model`."""
    if has_own_config(model):
        inputs = keras.Input(model.inputs[0].shape[1:])
        return keras.Model(inputs, model(keras.tree.map_structure(lambda _: inputs, model.input)))
    outputs = model.outputs[0] if len(model.outputs) == 1 else model.outputs
    return keras.Model(model.inputs[0], outputs, name=model.name)


def expose_layer_inputs(model: keras.Model, exposed_layers: Sequence[keras.Layer]) -> keras.Model:
    """Returns a model on the layers of `model` that also outputs the input of each of `exposed_layers`."""
    if not exposed_layers:
        return model
    inputs = {}  # `layer.input` belongs to the first graph that used the layer

    def call_layer(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        inputs[id(layer)] = args
        return layer(*args, **kwargs)

    clone = keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call_layer)
    tensors = [inputs[id(layer)][0] for layer in exposed_layers]
    return keras.Model(clone.inputs[0], [clone.outputs[0], *map(_copy_tensor, tensors)])


def copy_model(model: keras.Model, policy: str | None = None) -> keras.Model:
    """Returns a copy of `model` with weights of its own, under the dtype `policy` if one is given."""

    def copy_layer(layer: keras.Operation) -> keras.Operation:
        if not isinstance(layer, keras.Layer):
            return layer
        if is_nested_model(layer):
            return copy_model(layer, policy)
        config = layer.get_config()
        copy = type(layer).from_config({**config, "dtype": policy} if policy else config)
        if isinstance(layer, keras.Model):
            _copy_trainable_flags(layer, copy)
        return copy

    check_functional(model)
    copy = keras.models.clone_model(convert_to_functional(model), clone_function=copy_layer)
    copy.set_weights(model.get_weights())
    return copy


def _copy_tensor(tensor: Any) -> Any:
    """A nested model must not output its own input."""
    return layers.Identity(dtype=tensor.dtype)(tensor)


def _copy_trainable_flags(model: keras.Model, copy: keras.Model) -> None:
    for layer, copied_layer in zip(model.layers, copy.layers, strict=True):
        copied_layer.trainable = layer.trainable
    for weight, copied_weight in zip(model.weights, copy.weights, strict=False):  # an unbuilt copy has none yet
        copied_weight.trainable = weight.trainable


def freeze_normalization(model: keras.Model) -> None:
    """Freezes every batch normalization layer of `model`, in nested models too."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            freeze_normalization(layer)
        elif isinstance(layer, layers.BatchNormalization):
            layer.trainable = False

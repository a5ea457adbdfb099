"""The ONNX form of each Keras layer, as `Classifier.export_model` and the built-in backbones configure it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from clogcd.models.onnx_runtime.graph import GraphBuilder

ACTIVATIONS = {"linear": "Identity", "relu": "Relu", "gelu": "Gelu", "softmax": "Softmax", "softplus": "Softplus"}
INT64_MAX = np.iinfo(np.int64).max


@dataclass(frozen=True)
class LayerCall:
    """A layer's `config` and `weights`, and its `inputs` in `graph`."""

    graph: GraphBuilder
    config: dict[str, Any]
    weights: list[np.ndarray]
    inputs: list[str]

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Returns the output of `operator` on the layer's inputs, followed by `operands`."""
        return self.graph.add_node(operator, *self.inputs, *operands, **attributes)

    def apply_channels_first(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """As `apply`, in ONNX's layout of images. The runtime removes adjacent transposes."""
        x = self.graph.add_node(operator, self.apply("Transpose", perm=[0, 3, 1, 2]), *operands, **attributes)
        return self.graph.add_node("Transpose", x, perm=[0, 2, 3, 1])

    def activate(self, x: str) -> str:
        """Returns the layer's activation of `x`."""
        return self.graph.add_node(ACTIVATIONS[self.config["activation"]], x)

    def get_window_attributes(self, size_key: str) -> dict[str, Any]:
        """Returns the attributes of a convolution or pooling whose window size is `config[size_key]`."""
        padding = {"valid": "NOTSET", "same": "SAME_UPPER"}[self.config["padding"]]
        return {"kernel_shape": self.config[size_key], "strides": self.config["strides"], "auto_pad": padding}


def _translate_dense(call: LayerCall) -> str:
    kernel, *bias = call.weights
    x = call.apply("MatMul", kernel)
    return call.activate(call.graph.add_node("Add", x, *bias) if bias else x)


def _translate_convolution(call: LayerCall, is_depthwise: bool) -> str:
    kernel, *bias = call.weights
    if is_depthwise and kernel.size == kernel.shape[-2] and not bias:  # a layer scale
        return call.apply("Mul", kernel.ravel())
    kernel = kernel.transpose(2, 3, 0, 1) if is_depthwise else kernel.transpose(3, 2, 0, 1)
    attributes = call.get_window_attributes("kernel_size") | {"group": len(kernel) if is_depthwise else 1}
    return call.activate(call.apply_channels_first("Conv", kernel, *bias, **attributes))


def _translate_padding(call: LayerCall) -> str:
    padding = np.array([[0, 0], *np.reshape(call.config["padding"], (-1, 2)), [0, 0]])
    return call.apply("Pad", padding.T.ravel())


def _translate_attention(call: LayerCall) -> str:
    swap_axes = partial(call.graph.add_node, "Transpose", perm=[0, 2, 1, 3])
    return swap_axes(call.graph.add_node("Attention", *map(swap_axes, call.inputs)))


def _translate_split(call: LayerCall) -> list[str]:
    count = call.config["indices_or_sections"]
    attributes = {"axis": call.config["axis"], "num_outputs": count}
    return call.graph.add_multiple_output_node("Split", call.inputs, count, attributes)


TRANSLATORS: dict[str, Callable[[LayerCall], str | list[str]]] = {
    "Activation": lambda call: call.activate(*call.inputs),
    "Add": lambda call: call.apply("Add"),
    "Average": lambda call: call.apply("Mean"),
    "AveragePooling2D": lambda call: call.apply_channels_first(
        "AveragePool", **call.get_window_attributes("pool_size")
    ),
    "BatchNormalization": lambda call: call.apply_channels_first(
        "BatchNormalization", *call.weights, epsilon=call.config["epsilon"]
    ),
    "Concatenate": lambda call: call.apply("Concat", axis=call.config["axis"]),
    "Conv2D": partial(_translate_convolution, is_depthwise=False),
    "Cropping1D": lambda call: call.apply(
        "Slice", call.config["cropping"][:1], [-call.config["cropping"][1] or INT64_MAX], [1]
    ),
    "Dense": _translate_dense,
    "DepthwiseConv1D": partial(_translate_convolution, is_depthwise=True),
    "DepthwiseConv2D": partial(_translate_convolution, is_depthwise=True),
    "DotProductAttention": _translate_attention,
    "EinsumDense": _translate_dense,
    "Flip": lambda call: call.apply("Slice", [-1], [-INT64_MAX], [call.config["axis"]], [-1]),
    "GlobalAveragePooling2D": lambda call: call.apply("ReduceMean", [1, 2], keepdims=0),
    "Identity": lambda call: call.apply("Identity"),
    "LayerNormalization": lambda call: call.apply("LayerNormalization", *call.weights, epsilon=call.config["epsilon"]),
    "Log": lambda call: call.apply("Log"),
    "MaxPooling2D": lambda call: call.apply_channels_first("MaxPool", **call.get_window_attributes("pool_size")),
    "Multiply": lambda call: call.apply("Mul"),
    "Permute": lambda call: call.apply("Transpose", perm=[0, *call.config["dims"]]),
    "ReLU": lambda call: call.apply("Relu"),
    "Rescaling": lambda call: call.graph.add_node(
        "Add", call.apply("Mul", np.float32(call.config["scale"])), np.float32(call.config["offset"])
    ),
    "Reshape": lambda call: call.apply("Reshape", [0, *call.config["target_shape"]]),
    "Softmax": lambda call: call.apply("Softmax", axis=call.config["axis"]),
    "Split": _translate_split,
    "ZeroPadding1D": _translate_padding,
    "ZeroPadding2D": _translate_padding,
}

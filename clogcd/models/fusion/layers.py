"""Fused equivalents of convolution and batch normalization. They share the built-in layers' weights."""

from typing import Any

import keras
from keras import layers, ops

from clogcd.models.fusion.winograd import convolve, has_winograd_form
from clogcd.models.graphs import convert_to_functional, is_nested_model


def fuse_layers(model: keras.Model, frozen_statistics: bool) -> keras.Model:
    """Returns a faster model on the same weights, so that training one trains the other.

    Args:
        model: A functional model.
        frozen_statistics: Whether batch normalization uses its moving statistics in training too.
    """
    convolutions: dict[int, tuple[layers.Conv2D, Any, Any]] = {}
    fused_models: dict[int, keras.Model] = {}

    def call_layer(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if is_nested_model(layer):
            if id(layer) not in fused_models:
                fused_models[id(layer)] = fuse_layers(layer, frozen_statistics)
            return fused_models[id(layer)](*args, **kwargs)
        if _is_plain_norm(layer, args):
            (x,) = args
            if frozen_statistics or not layer.trainable:
                if id(x) not in convolutions:
                    return FrozenNorm(layer)(x)
                convolution, source, _ = convolutions[id(x)]
                return FoldedConv(convolution, layer)(source)
            if keras.backend.backend() == "tensorflow":
                return FusedNorm(layer)(x, **kwargs)
        if type(layer) is layers.AveragePooling2D and args and id(args[0]) in convolutions:
            convolution, source, _ = convolutions[id(args[0])]
            if _is_pointwise(convolution) and layer.data_format == "channels_last":
                return call_layer(convolution, layer(source))  # the same values, from fewer positions
        output = FusedConv(layer)(*args) if has_winograd_form(layer) else layer(*args, **kwargs)
        if _is_plain_convolution(layer):
            convolutions[id(output)] = (layer, args[0], output)
        return output

    return keras.models.clone_model(convert_to_functional(model), clone_function=lambda x: x, call_function=call_layer)


class FusedConv(keras.Layer):
    """A convolution that trains through `convolve`."""

    def __init__(self, convolution: layers.Conv2D) -> None:
        super().__init__(dtype=convolution.dtype_policy, name=f"{convolution.name}_fused")
        self.convolution = convolution
        self.built = True

    def call(self, x: Any, training: bool | None = None) -> Any:
        layer = self.convolution
        y = convolve(layer, x, layer.kernel, training)
        return layer.activation(_add_bias(y, layer.bias) if layer.use_bias else y)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.convolution.compute_output_shape(input_shape)


class FrozenNorm(keras.Layer):
    """Batch normalization by its moving statistics: one scale and one shift."""

    def __init__(self, norm: layers.BatchNormalization) -> None:
        super().__init__(dtype=norm.dtype_policy, name=f"{norm.name}_fused")
        self.norm = norm
        self.built = True

    def compute_scale_and_shift(self) -> tuple[Any, Any]:
        scale = self.norm.gamma * ops.rsqrt(self.norm.moving_variance + self.norm.epsilon)
        return scale, self.norm.beta - self.norm.moving_mean * scale

    def call(self, x: Any) -> Any:
        scale, shift = self.compute_scale_and_shift()
        return _add_bias(x * ops.cast(scale, self.compute_dtype), ops.cast(shift, self.compute_dtype))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


class FoldedConv(FrozenNorm):
    """A convolution and the frozen normalization after it, as one convolution with a bias."""

    def __init__(self, convolution: layers.Conv2D, norm: layers.BatchNormalization) -> None:
        super().__init__(norm)
        self.convolution = convolution

    def call(self, x: Any, training: bool | None = None) -> Any:
        scale, shift = self.compute_scale_and_shift()
        if self.convolution.use_bias:
            shift = shift + ops.cast(self.convolution.bias, "float32") * scale
        # Cast first: the product then runs over half the bytes.
        kernel = ops.cast(self.convolution.kernel, self.compute_dtype) * ops.cast(scale, self.compute_dtype)
        return _add_bias(convolve(self.convolution, x, kernel, training), ops.cast(shift, self.compute_dtype))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.convolution.compute_output_shape(input_shape)


class FusedNorm(FrozenNorm):
    """Batch statistics through TensorFlow's one kernel, where Keras uses many element-wise operations."""

    def call(self, x: Any, training: bool | None = None) -> Any:
        if not training:
            return super().call(x)
        import tensorflow as tf

        norm = self.norm
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, norm.gamma, norm.beta, epsilon=norm.epsilon)
        count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]), "float32")
        variance *= (count - 1) / count  # the kernel returns the unbiased variance, Keras keeps the biased
        for moving, batch in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
            moving.assign(moving * norm.momentum + batch * (1 - norm.momentum))
        return y


def _add_bias(x: Any, bias: Any) -> Any:
    if keras.backend.backend() != "tensorflow":
        return x + bias
    import tensorflow as tf

    return tf.nn.bias_add(x, bias)  # unlike +, this fuses with the convolution before and the ReLU after


def _is_plain_norm(layer: keras.Operation, args: tuple) -> bool:
    return (
        type(layer) is layers.BatchNormalization
        and len(args) == 1
        and len(args[0].shape) == 4
        and layer.axis in (-1, 3)
        and layer.center
        and layer.scale
        and not getattr(layer, "renorm", False)
    )


def _is_pointwise(layer: layers.Conv2D) -> bool:
    return layer.kernel_size == layer.strides == (1, 1) and layer.activity_regularizer is None


def _is_plain_convolution(layer: keras.Operation) -> bool:
    return (
        type(layer) is layers.Conv2D
        and layer.activation is keras.activations.linear
        and layer.data_format == "channels_last"
    )

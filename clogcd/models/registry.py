"""The interface of a backbone, and the registry of the built-in ones. Importing this does not load Keras."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from clogcd.config.schema import ModelConfig
from clogcd.config.validators import parse_path
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.registry import Registry

if TYPE_CHECKING:
    import keras

BACKBONES: Registry[BackboneSpec] = Registry("clogcd.models.backbones")


class BackboneSpec:
    """How to build, load and divide one backbone. The defaults suit a convolutional network with timm's weights.

    Attributes:
        name: The value of the `net` setting.
        title: Its name in reports.
        repository: The Hugging Face repository of its pretrained weights.
        revision: The commit of `repository` that is used.
        pretraining: The data set of those weights.
        pooling: How its feature maps become one vector, for reports; empty for global average pooling.
        normalization: The default of `input_scale`.
        stride: The input pixels for each position of its last feature maps.
        block_starts: The name of the first layer of each block after the stem.
        has_batch_normalization: Whether the settings about batch statistics apply.
        has_fixed_size: Whether a built model takes only one image size.
        transformers_names: Regex substitutions, in order, from the checkpoint keys of transformers to those of timm.
        base_gigabytes: The memory of the libraries, weights, gradients and optimizer state.
        megabytes_per_image: The activations that a float32 training step keeps at 224 px.
        defaults: For each preset, the settings that this backbone changes.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    repository: ClassVar[str] = ""
    revision: ClassVar[str] = ""
    pretraining: ClassVar[str] = "ImageNet"
    pooling: ClassVar[str] = ""
    normalization: ClassVar[str] = "imagenet"
    stride: ClassVar[int] = 32
    block_starts: ClassVar[tuple[str, ...]] = ()
    has_batch_normalization: ClassVar[bool] = True
    has_fixed_size: ClassVar[bool] = False
    transformers_names: ClassVar[Mapping[str, str]] = {}
    base_gigabytes: ClassVar[float] = 0.0
    megabytes_per_image: ClassVar[float] = 0.0
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @property
    def reference_layer(self) -> str | None:
        """The layer whose input detects out-of-distribution images. Fine-tuning erases that signal from late ones."""
        return self.block_starts[len(self.block_starts) // 2] if self.block_starts else None

    def validate_config(self, config: ModelConfig, image_size: tuple[int, ...]) -> None:
        """Raises InputError if `config` or `image_size` does not suit this backbone."""
        if min(image_size) < self.stride:
            name = format_option("image_size")
            raise InputError(f"{name} must be at least {self.stride} for {self.name}; got {min(image_size)}.")
        if config.frozen_blocks > (maximum := len(self.block_starts)):
            name = format_option("frozen_blocks")
            raise InputError(f"{name} must be at most {maximum} for {self.name}; got {config.frozen_blocks}.")

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        """Returns the backbone in built-in layers, before its weights are loaded. It takes normalized RGB images."""
        raise NotImplementedError

    def fetch_weights(self, weights: str = "imagenet") -> Path:
        """Returns the file for a `weights` setting other than "none", downloaded unless it is cached."""
        from clogcd.models.hub import fetch_weights

        if weights == "imagenet":
            return fetch_weights(self.name, self.repository, self.revision)
        if Path(weights).is_file():
            return Path(weights)
        repository, _, revision = weights.partition("@")
        return fetch_weights(self.name, repository, revision or None)

    def get_checkpoint_layer_name(self, layer_name: str, index: int) -> str:
        """Returns the checkpoint's name, with `_` for `.`, of the `index`-th layer with weights."""
        return layer_name

    def convert_checkpoint(self, tensors: dict[str, np.ndarray], image_size: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Returns `tensors`, in PyTorch's layout, with any that the model for `image_size` derives from them."""
        return tensors

    def requires_float32(self, layer: keras.Layer) -> bool:
        """Whether `layer` computes in float32 under mixed precision."""
        return False

    def get_blocks(self, model: keras.Model) -> list[list[keras.Layer]]:
        """Returns the layers of `model`: those of the stem, then those of each block."""
        starts = [0, *(model.layers.index(model.get_layer(name)) for name in self.block_starts)]
        return [model.layers[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]

    def get_feature_maps(self, output: Any) -> Any:
        """Returns the backbone's `output` as feature maps of shape (batch, height, width, channels), if it has any."""
        return output

    def pool_features(self, feature_maps: Any) -> Any:
        """Returns one vector for each image: the mean of `feature_maps` or of tokens, or the vector as it is."""
        from keras import layers

        layer_types = {4: layers.GlobalAveragePooling2D, 3: layers.GlobalAveragePooling1D, 2: layers.Identity}
        return layer_types[len(feature_maps.shape)](dtype="float32", name="pooled_features")(feature_maps)


class CustomBackbone(BackboneSpec):
    """The user's own Keras model or `.keras` file."""

    name, title, normalization = "backbone", "custom backbone", "raw"

    def validate_config(self, config: ModelConfig, image_size: tuple[int, ...]) -> None:
        for name, is_given, advice in (
            ("frozen_blocks", config.frozen_blocks, "In your own backbone, set `layer.trainable`."),
            ("weights", config.weights != "imagenet", "Your own backbone starts from its own weights."),
        ):
            if is_given:
                raise InputError(f"{format_option(name)} is for {format_names(BACKBONES)}. {advice}")


def register_backbone[T: type[BackboneSpec]](spec_type: T) -> T:
    """A class decorator that makes `spec_type` available under its `name`."""
    BACKBONES.register(spec_type.name, spec_type())
    return spec_type


def get_backbone_spec(net: Any) -> BackboneSpec:
    """Returns the spec for a `net` setting: a built-in backbone's, or else that of a custom one."""
    return BACKBONES[net] if isinstance(net, str) and net in BACKBONES else CustomBackbone()


def parse_backbone(value: Any) -> Any:
    """Accepts a Keras model, the name of a built-in backbone, or an existing `.keras` file."""
    if hasattr(value, "layers"):
        return value
    name = parse_path(value)
    if name not in BACKBONES and not (name.endswith(".keras") and Path(name).is_file()):
        raise ValueError(f"one of {format_names(BACKBONES)}, or an existing .keras file")
    return name

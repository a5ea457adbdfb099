"""ConvNeXt-tiny, with the layer names of timm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from clogcd.models.registry import BackboneSpec, register_backbone

if TYPE_CHECKING:
    import keras

DEPTHS, WIDTHS = (3, 3, 9, 3), (96, 192, 384, 768)


@register_backbone
class ConvNextTiny(BackboneSpec):
    """Its last normalization, which timm applies after pooling, is left out: Grad-CAM needs a linear head."""

    name, title, repository = "convnext-tiny", "ConvNeXt-tiny", "timm/convnext_tiny.fb_in22k"
    revision = "342f2588bb2ea79d793d0712c9be16ec6ae0149a"
    pretraining = "ImageNet-22k"
    block_starts = ("stages_0_blocks_0_conv_dw", *(f"stages_{stage}_downsample_0" for stage in (1, 2, 3)))
    has_batch_normalization = False
    base_gigabytes, megabytes_per_image = 1.8, 190
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "fast": {"optimizer": "adamw", "layer_decay": 0.8, "fit_aspect": True}
    }
    transformers_names: ClassVar[Mapping[str, str]] = {
        r"^(convnext_)?(encoder_)?": "",
        "embeddings_patch_embeddings": "stem_0",
        "embeddings_layernorm": "stem_1",
        "downsampling_layer": "downsample",
        r"_layers_(\d+)_": r"_blocks_\1_",
        "dwconv": "conv_dw",
        "_layernorm": "_norm",
        "pwconv": "mlp_fc",
        "layer_scale_parameter": "gamma",
    }

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        import keras
        from keras import layers

        images = keras.Input((None, None, 3))
        x = layers.Conv2D(WIDTHS[0], 4, 4, kernel_initializer="zeros", name="stem_0")(images)
        x = layers.LayerNormalization(epsilon=1e-6, name="stem_1")(x)
        for stage, (depth, width) in enumerate(zip(DEPTHS, WIDTHS, strict=True)):
            if stage:
                x = layers.LayerNormalization(epsilon=1e-6, name=f"stages_{stage}_downsample_0")(x)
                x = layers.Conv2D(width, 2, 2, kernel_initializer="zeros", name=f"stages_{stage}_downsample_1")(x)
            for index in range(depth):
                x = _apply_residual_unit(x, width, f"stages_{stage}_blocks_{index}")
        return keras.Model(images, x, name="convnext_tiny")

    def requires_float32(self, layer: keras.Layer) -> bool:
        """The stem, whose rounding on flat regions the normalization amplifies: to 12% of the features."""
        return layer.name.startswith("stem")


def _apply_residual_unit(x: Any, width: int, name: str) -> Any:
    from keras import layers

    y = layers.DepthwiseConv2D(7, padding="same", depthwise_initializer="zeros", name=f"{name}_conv_dw")(x)
    y = layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm")(y)
    y = layers.Dense(4 * width, "gelu", kernel_initializer="zeros", name=f"{name}_mlp_fc1")(y)
    y = layers.Dense(width, kernel_initializer="zeros", name=f"{name}_mlp_fc2")(y)
    y = layers.DepthwiseConv2D(1, use_bias=False, depthwise_initializer="ones", name=name)(y)  # the layer scale
    return layers.Add()([x, y])

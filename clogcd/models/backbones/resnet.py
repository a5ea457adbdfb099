"""ResNet as torchvision builds it: the stride is in the 3×3 convolution, and padding is symmetric."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from clogcd.models.registry import BackboneSpec, register_backbone

if TYPE_CHECKING:
    import keras


class ResNet(BackboneSpec):
    """A ResNet with `depths` residual units in its four blocks."""

    depths: ClassVar[tuple[int, ...]]
    is_bottleneck: ClassVar[bool]
    block_starts = ("layer1_0_conv1", "layer2_0_conv1", "layer3_0_conv1", "layer4_0_conv1")
    transformers_names: ClassVar[Mapping[str, str]] = {
        r"^(resnet_)?(encoder_|embedder_embedder_)?": "",
        "^convolution": "conv1",
        "^normalization": "bn1",
        **{f"stages_{index}_layers": f"layer{index + 1}" for index in range(4)},
        **{f"layer_{index}_convolution": f"conv{index + 1}" for index in range(3)},
        **{f"layer_{index}_normalization": f"bn{index + 1}" for index in range(3)},
        "shortcut_convolution": "downsample_0",
        "shortcut_normalization": "downsample_1",
    }

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        import keras
        from keras import layers

        images = keras.Input((None, None, 3))
        x = layers.ReLU()(_apply_convolution(images, 64, 7, 2, "conv1", "bn1"))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        for block, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if block and not index else 1
                x = self._apply_residual_unit(x, 64 * 2**block, stride, f"layer{block + 1}_{index}")
        return keras.Model(images, x, name=self.name)

    def _apply_residual_unit(self, x: Any, width: int, stride: int, name: str) -> Any:
        from keras import layers

        basic, bottleneck = [(width, 3, stride), (width, 3, 1)], [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for number, shape in enumerate(bottleneck if self.is_bottleneck else basic, 1):
            y = layers.ReLU()(y) if number > 1 else y
            y = _apply_convolution(y, *shape, f"{name}_conv{number}", f"{name}_bn{number}")
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = _apply_convolution(x, y.shape[-1], 1, stride, f"{name}_downsample_0", f"{name}_downsample_1")
        return layers.ReLU()(layers.Add()([y, x]))


@register_backbone
class ResNet18(ResNet):
    name, title, repository = "resnet18", "ResNet-18", "timm/resnet18.a1_in1k"
    revision = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    depths, is_bottleneck = (2, 2, 2, 2), False
    base_gigabytes, megabytes_per_image = 1.4, 25


@register_backbone
class ResNet50(ResNet):
    name, title, repository = "resnet50", "ResNet-50", "timm/resnet50.tv_in1k"
    revision = "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"
    depths, is_bottleneck = (3, 4, 6, 3), True
    base_gigabytes, megabytes_per_image = 2.0, 90


def _apply_convolution(x: Any, filters: int, size: int, stride: int, name: str, normalization_name: str) -> Any:
    from keras import layers

    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2)(x)
    x = layers.Conv2D(
        filters, size, stride, "same" if stride == 1 else "valid", use_bias=False, kernel_initializer="zeros", name=name
    )(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=normalization_name)(x)

"""VGG16."""

from typing import TYPE_CHECKING

from clogcd.models.registry import BackboneSpec, register_backbone

if TYPE_CHECKING:
    import keras

TORCH_LAYER_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


@register_backbone
class Vgg16(BackboneSpec):
    name, title, repository = "vgg16", "VGG16", "timm/vgg16.tv_in1k"
    revision = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
    block_starts = ("block2_conv1", "block3_conv1", "block4_conv1", "block5_conv1")
    has_batch_normalization = False
    base_gigabytes, megabytes_per_image = 1.5, 90

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        import keras

        return keras.applications.VGG16(include_top=False, weights=None)

    def get_checkpoint_layer_name(self, layer_name: str, index: int) -> str:
        return f"features_{TORCH_LAYER_INDICES[index]}"

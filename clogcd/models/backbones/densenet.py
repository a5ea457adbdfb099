"""DenseNet-121."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from clogcd.models.registry import BackboneSpec, register_backbone

if TYPE_CHECKING:
    import keras

TORCH_LAYER_KINDS = {"bn": "norm", "conv": "conv"}


@register_backbone
class DenseNet121(BackboneSpec):
    name, title, repository = "densenet121", "DenseNet-121", "timm/densenet121.tv_in1k"
    revision = "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b"
    block_starts = ("conv2_block1_0_bn", "conv3_block1_0_bn", "conv4_block1_0_bn", "conv5_block1_0_bn")
    base_gigabytes, megabytes_per_image = 2.0, 135
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        # Its features have three times ResNet-50's variance, so ResNet-50's learning rate would make the head diverge.
        "fast": {"head_learning_rate": 0.02},
        "paper": {"iterations": 10},
    }

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        import keras

        model = keras.applications.DenseNet121(include_top=False, weights=None)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum, layer.epsilon = 0.9, 1e-5  # as in pretraining
        return model

    def get_checkpoint_layer_name(self, layer_name: str, index: int) -> str:
        if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", layer_name):
            block, unit, number, kind = match.groups()
            suffix = f"{TORCH_LAYER_KINDS[kind]}{int(number) + (kind == 'bn')}"
            return f"features_denseblock{int(block) - 1}_denselayer{unit}_{suffix}"
        if match := re.fullmatch(r"pool(\d)_(bn|conv)", layer_name):
            return f"features_transition{int(match[1]) - 1}_{TORCH_LAYER_KINDS[match[2]]}"
        return "features_" + {"conv1_conv": "conv0", "conv1_bn": "norm0", "bn": "norm5"}[layer_name]

"""DINOv2's small vision transformer, ViT-S/14, with the layer names of timm."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PIL import Image

from clogcd.models.registry import BackboneSpec, register_backbone

if TYPE_CHECKING:
    import keras

PATCH_SIZE, WIDTH, HEAD_COUNT, DEPTH = 14, 384, 6, 12
EMBEDDING_LAYER, POOLING_PREFIX = "embedding", "pooling"
POOLING_HEAD_COUNT = 96
POOLING_LOGIT_SCALE = 10.0  # under Adam, this gives the pooling's kernel the head's learning rate


@register_backbone
class Dinov2Small(BackboneSpec):
    """Its output is the grid of patch tokens, weighted for attention pooling. An image is padded to whole patches."""

    name, title, repository = "dinov2-small", "DINOv2-small", "timm/vit_small_patch14_dinov2.lvd142m"
    revision = "4610ca143709d58a633b6397a74412c2c3842454"
    pretraining = "LVD-142M"
    pooling = f"attention pooling of the patch tokens, with {POOLING_HEAD_COUNT} learned heads"
    stride = PATCH_SIZE
    block_starts = tuple(f"blocks_{index}_norm1" for index in range(DEPTH))
    reference_layer = "blocks_3_mlp_fc2"
    has_batch_normalization, has_fixed_size = False, True
    base_gigabytes, megabytes_per_image = 1.6, 150
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "fast": {"optimizer": "adamw", "layer_decay": 0.8, "batch_size": 16, "frozen_blocks": 5, "fit_aspect": True}
    }
    transformers_names: ClassVar[Mapping[str, str]] = {
        r"^(dinov2_)?(embeddings_)?": "",
        "position_embeddings": "pos_embed",
        "patch_embeddings_projection": "patch_embed_proj",
        "encoder_layer": "blocks",
        "attention_attention": "attn",
        "attention_output_dense": "attn_proj",
        r"layer_scale(\d)_lambda1": r"ls\1_gamma",
        "^layernorm": "norm",
    }

    def build(self, image_size: tuple[int, ...]) -> keras.Model:
        import keras
        from keras import layers

        grid = _compute_grid(image_size)
        x = images = keras.Input((*image_size, 3))
        if any(side % PATCH_SIZE for side in image_size):
            x = layers.ZeroPadding2D([(0, -side % PATCH_SIZE) for side in image_size])(x)
        x = layers.Reshape((grid[0], PATCH_SIZE, grid[1], 3 * PATCH_SIZE))(x)
        x = layers.Reshape((math.prod(grid), 3 * PATCH_SIZE**2))(layers.Permute((1, 3, 2, 4))(x))
        # The bias of each position is its position embedding. That of an added, empty patch is the class token.
        x = layers.EinsumDense(
            "btp,pc->btc",
            (1 + math.prod(grid), WIDTH),
            bias_axes="tc",
            kernel_initializer="zeros",
            name=EMBEDDING_LAYER,
        )(layers.ZeroPadding1D((1, 0))(x))
        for index in range(len(self.block_starts)):
            x = _apply_block(x, f"blocks_{index}")
        x = layers.Cropping1D((1, 0))(layers.LayerNormalization(epsilon=1e-6, name="norm")(x))
        return keras.Model(images, layers.Reshape((*grid, WIDTH))(_weight_tokens(x)), name="dinov2_small")

    def convert_checkpoint(self, tensors: dict[str, np.ndarray], image_size: tuple[int, ...]) -> dict[str, np.ndarray]:
        for key in [key for key in tensors if "_attn_query_" in key]:
            parts = [tensors[key.replace("query", part)] for part in ("query", "key", "value")]
            tensors[key.replace("query", "qkv")] = np.concatenate(parts)
        positions = tensors["pos_embed"][0]
        patch_positions = _resize_positions(positions[1:], _compute_grid(image_size)) + tensors["patch_embed_proj_bias"]
        return tensors | {
            f"{EMBEDDING_LAYER}_weight": tensors["patch_embed_proj_weight"].transpose(0, 2, 3, 1).reshape(WIDTH, -1),
            f"{EMBEDDING_LAYER}_bias": np.concatenate([tensors["cls_token"][0] + positions[:1], patch_positions]),
            f"{POOLING_PREFIX}_logits_weight": np.zeros((POOLING_HEAD_COUNT, WIDTH), np.float32),
        }

    def requires_float32(self, layer: keras.Layer) -> bool:
        """The residual stream, and through `Reshape` the attention, whose logits would move the features by 19%."""
        is_named = layer.name.startswith((EMBEDDING_LAYER, POOLING_PREFIX))
        return is_named or type(layer).__name__ in ("Add", "LayerNormalization", "Reshape")


@register_backbone
class TruncatedDinov2Small(Dinov2Small):
    """DINOv2-small without its last blocks, which add cost and little accuracy on medical images."""

    name, title = "dinov2-small-8", "DINOv2-small (first 8 blocks)"
    block_starts = Dinov2Small.block_starts[:8]
    base_gigabytes, megabytes_per_image = 1.4, 100
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "fast": {
            **Dinov2Small.defaults["fast"],
            "image_size": 140,
            "frozen_blocks": 7,
            "image_budget": 18_000,
            "min_epochs": 9,
        }
    }

    def convert_checkpoint(self, tensors: dict[str, np.ndarray], image_size: tuple[int, ...]) -> dict[str, np.ndarray]:
        removed = tuple(f"blocks_{index}_" for index in range(len(self.block_starts), DEPTH))
        kept = {key: value for key, value in tensors.items() if not key.startswith(removed)}
        return super().convert_checkpoint(kept, image_size)


def _compute_grid(image_size: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.ceil(side / PATCH_SIZE) for side in image_size)


def _resize_positions(positions: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Resamples the embeddings of a square grid to `grid`: bicubic with antialiasing, as timm does."""
    side = math.isqrt(len(positions))
    planes = np.ascontiguousarray(positions.T).reshape(-1, side, side)
    resized = [Image.fromarray(plane).resize((grid[1], grid[0]), Image.Resampling.BICUBIC) for plane in planes]
    return np.array(resized).reshape(len(planes), -1).T


def _weight_tokens(tokens: Any) -> Any:
    """Returns `tokens` with weights such that their mean is attention pooling. Each head pools a few channels.

    The initial kernel of zeros gives every token the weight 1.
    """
    from keras import layers

    count = tokens.shape[1]
    x = layers.Dense(POOLING_HEAD_COUNT, use_bias=False, kernel_initializer="zeros", name=f"{POOLING_PREFIX}_logits")
    x = layers.Rescaling(POOLING_LOGIT_SCALE, name=f"{POOLING_PREFIX}_scaled_logits")(x(tokens))
    x = layers.Softmax(axis=1, name=f"{POOLING_PREFIX}_softmax")(x)
    weights = layers.Rescaling(count, name=f"{POOLING_PREFIX}_weights")(x)
    factors = [layers.Reshape((count, -1, POOLING_HEAD_COUNT))(each) for each in (tokens, weights)]
    return layers.Multiply(name=f"{POOLING_PREFIX}_product")(factors)


def _apply_block(x: Any, name: str) -> Any:
    from keras import layers, ops

    def apply_dense(x: Any, width: int, suffix: str, activation: str | None = None) -> Any:
        return layers.Dense(width, activation, kernel_initializer="zeros", name=f"{name}_{suffix}")(x)

    def add_scaled(x: Any, update: Any, suffix: str) -> Any:
        scale = layers.DepthwiseConv1D(1, use_bias=False, depthwise_initializer="ones", name=f"{name}_{suffix}")
        return layers.Add()([x, scale(update)])

    y = apply_dense(layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm1")(x), 3 * WIDTH, "attn_qkv")
    y = layers.Reshape((-1, 3 * HEAD_COUNT, WIDTH // HEAD_COUNT))(y)
    y = layers.Reshape((-1, WIDTH))(ops.dot_product_attention(*ops.split(y, 3, axis=2)))
    x = add_scaled(x, apply_dense(y, WIDTH, "attn_proj"), "ls1")
    y = apply_dense(layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm2")(x), 4 * WIDTH, "mlp_fc1", "gelu")
    return add_scaled(x, apply_dense(y, WIDTH, "mlp_fc2"), "ls2")

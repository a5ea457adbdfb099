"""The contract that every registered backbone meets."""

import math
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import make_image
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

import clogcd
from clogcd.config.schema import get_options
from clogcd.models.backbone_loading import build_input_scaling, find_block_output, freeze_blocks, load_backbone
from clogcd.models.batching import pad_batch
from clogcd.models.fusion.layers import fuse_layers
from clogcd.models.hardware import disable_tf32
from clogcd.models.keras_inference import KerasInferenceModel
from clogcd.models.predictor import Predictor
from clogcd.models.registry import BACKBONES

REFERENCE = np.load(Path(__file__).with_name("torch_features.npz"))
each_backbone = pytest.mark.parametrize("name", BACKBONES)


def compute_feature_error(name, weights="imagenet", precision="float32"):
    """The largest relative difference from PyTorch, of the built-in and the fused layers."""
    spec, expected = BACKBONES[name], REFERENCE[name]
    backbone = load_backbone(name, (64, 96), weights, precision=precision)
    image = build_input_scaling(spec.normalization)(pad_batch(REFERENCE["image"], 2).astype(np.float32))
    with disable_tf32():
        outputs = [spec.get_feature_maps(model(image)) for model in (backbone, fuse_layers(backbone, True))]
    assert outputs[0].shape[1:3] == (math.ceil(64 / spec.stride), math.ceil(96 / spec.stride))
    differences = [np.asarray(maps, np.float32)[0].ravel() - expected.ravel() for maps in outputs]
    return np.linalg.norm(differences, axis=1).max() / np.linalg.norm(expected)


@each_backbone
def test_backbone_features_match_pytorch(name):
    assert compute_feature_error(name) < 1e-4


@pytest.mark.parametrize("name", ["dinov2-small", "convnext-tiny"])
def test_backbone_features_stay_close_in_bfloat16(name):
    assert 1e-3 < compute_feature_error(name, precision="mixed_bfloat16") < 0.07


def test_dinov2_pools_each_channel_by_the_attention_of_its_head():
    rng, backbone = np.random.default_rng(0), load_backbone("dinov2-small-8", (28, 42))
    images, kernel = rng.normal(size=(2, 28, 42, 3)), rng.normal(0, 0.002, (384, 96))
    tokens = np.asarray(backbone(images)).reshape(2, 6, 384)
    backbone.get_layer("pooling_logits").kernel.assign(kernel)
    weights = np.tile(softmax(10 * tokens @ kernel, axis=1), 4)
    assert weights.max() > 0.5
    np.testing.assert_allclose(np.mean(backbone(images), axis=(1, 2)), (weights * tokens).sum(axis=1), atol=1e-3)


def test_load_backbone_reads_a_hugging_face_repository_in_the_transformers_layout():
    assert compute_feature_error("dinov2-small", "facebook/dinov2-small") < 1e-4


@each_backbone
def test_backbone_splits_into_frozen_and_trained_blocks(name):
    spec, model = BACKBONES[name], BACKBONES[name].build((64, 64))
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    assert spec.has_batch_normalization == any(type(layer) is keras.layers.BatchNormalization for layer in model.layers)
    assert all(settings.keys() <= get_options().keys() for settings in spec.defaults.values())
    trainable_counts = [len(model.trainable_weights)]
    for block_count in range(1, len(spec.block_starts) + 1):
        freeze_blocks(model, spec, block_count)
        boundary = find_block_output(model, spec, block_count)
        frozen, trained = keras.Model(model.input, boundary), keras.Model(boundary, model.output)
        assert frozen.weights and not frozen.trainable_weights
        assert set(map(id, trained.trainable_weights)) == set(map(id, model.trainable_weights))
        trainable_counts.append(len(model.trainable_weights))
    assert (np.diff(trainable_counts) < 0).all() and trainable_counts[-1]


@each_backbone
def test_backbone_trains_and_explains_with_its_defaults(name):
    labels = np.arange(12) % 2
    images = np.stack([make_image(np.random.default_rng(index), label, 64) for index, label in enumerate(labels)])
    settings = {"method": "baseline", "epochs": 2, "frozen_blocks": len(BACKBONES[name].block_starts)}
    result = clogcd.fit(name, images, labels, validation_data=(images, labels), **settings)
    assert result.history.val_loss.min() < np.log(2)  # the loss of the initial head
    heatmaps = Predictor([KerasInferenceModel(result.model)]).compute_heatmaps(images[:2], labels[:2])
    assert heatmaps.shape == (2, *[math.ceil(64 / BACKBONES[name].stride)] * 2) and heatmaps.max() == 1


@pytest.mark.parametrize("name", ["resnet18", "dinov2-small", "convnext-tiny"])
def test_load_backbone_rejects_the_weights_of_another_architecture(name):
    with pytest.raises(clogcd.InputError, match=f"does not hold the weights of {name}"):
        load_backbone(name, (64, 64), str(BACKBONES["resnet50"].fetch_weights()))


def test_load_backbone_rejects_a_deeper_network_of_the_same_family(tmp_path):
    tensors = load_file(BACKBONES["resnet18"].fetch_weights())
    save_file(tensors | {"layer4.2.conv1.weight": tensors["layer4.1.conv1.weight"]}, tmp_path / "deeper.safetensors")
    with pytest.raises(clogcd.InputError, match="more layers, such as layer4_2_conv1"):
        load_backbone("resnet18", (64, 64), str(tmp_path / "deeper.safetensors"))


@pytest.mark.parametrize("name", ["dinov2-small-8", "convnext-tiny"])
def test_backbone_decomposes_and_exports_at_any_image_size(name, scans, tmp_path):
    settings = {"k": 2, "iterations": 1, "epochs": 1, "frozen_blocks": len(BACKBONES[name].block_starts)}
    run = clogcd.train(scans, out=tmp_path / "run", net=name, image_size="33x45", autoencoder_epochs=1, **settings)
    assert run.metrics["val"]["accuracy"] > 0.6 and run.load_models()[0].input_shape == (None, 33, 45, 3)
    assert all(
        run.export(file_format).exists() for file_format in ("savedmodel", "onnx")
    )  # each is checked by running it

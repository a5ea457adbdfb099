import keras
import numpy as np
import pytest
from helpers import make_arrays

import clogcd
from clogcd.models.graphs import copy_model

SHAPE = (16, 16, 3)


def build_backbone(name):
    from keras_hub import models

    keras.utils.set_random_seed(0)
    options = {"image_shape": SHAPE, "num_layers": 1, "num_heads": 2, "hidden_dim": 8, "patch_size": 8}
    if name == "vit":
        return models.ViTBackbone(mlp_dim=8, **options)
    return models.DINOV2Backbone(intermediate_dim=8, position_embedding_shape=SHAPE, **options)


@pytest.mark.parametrize("name", ["vit", "dinov2"])
def test_fit_trains_and_saves_a_keras_hub_backbone(name, tmp_path):
    (images, labels), backbone = make_arrays(), build_backbone(name)
    before = backbone.get_weights()
    settings = {
        "optimizer": "adamw",
        "learning_rate": 0.003,
        "head_learning_rate": 0.03,
        "batch_size": 6,
        "input_scale": "symmetric",
        "features": "backbone",
    }
    result = clogcd.fit(backbone, images, labels, validation_data=(images, labels), k=2, epochs=3, **settings)
    result.model.save(tmp_path / "model.keras")
    predicted = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(images).argmax(axis=1)
    assert (predicted == labels).mean() > 0.9
    assert all(map(np.array_equal, before, backbone.get_weights(), strict=True))


def test_copy_model_keeps_the_frozen_layers_of_a_keras_hub_backbone():
    backbone = build_backbone("vit")
    backbone.layers[1].trainable = False
    assert 0 < len(copy_model(backbone).trainable_weights) == len(backbone.trainable_weights) < len(backbone.weights)

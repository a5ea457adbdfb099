import numpy as np
import pytest
from helpers import CPU, run_python

import clogcd
from clogcd.curriculum.method import OutputTransform
from clogcd.models.classifier import Classifier
from clogcd.models.keras_inference import KerasInferenceModel
from clogcd.models.onnx_runtime.model import OnnxRuntimeModel
from clogcd.models.registry import BACKBONES
from clogcd.presets import resolve_config

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 65, 75, 3), np.uint8)


@pytest.mark.parametrize(("index", "name"), list(enumerate(BACKBONES)))
def test_onnx_runtime_matches_keras_on_every_backbone(index, name, tmp_path):
    transform = OutputTransform("softplus", 1.0) if index % 3 == 0 else OutputTransform()
    config, classes = resolve_config(net=name).model, np.repeat(np.arange(3), 2)
    model = Classifier(config, IMAGES.shape[1:], classes, transform, CPU, uses_mirror_image=index != 1).export_model()
    rng = np.random.default_rng(0)
    for layer, scale in ((model.get_layer("head"), 0.01), (model.get_layer("probabilities"), 0.5)):
        layer.set_weights([rng.normal(0, scale, weight.shape) for weight in layer.weights])
    if name.startswith("dinov2"):
        pooling = model.get_layer("dinov2_small").get_layer("pooling_logits")
        pooling.kernel.assign(rng.normal(0, 0.002, pooling.kernel.shape))
    model.save(tmp_path / "model.keras")
    reference_layer = BACKBONES[name].reference_layer
    actual = OnnxRuntimeModel(tmp_path / "model.keras", reference_layer)
    expected = KerasInferenceModel(model, reference_layer)
    (probabilities, *maps), (_, *expected_maps) = actual.predict_batch(IMAGES), expected.predict_batch(IMAGES)
    np.testing.assert_allclose(probabilities, model(IMAGES), atol=1e-5)
    assert probabilities.max() < 0.999 and maps[0].shape != maps[1].shape
    for each, expected_each in zip(maps, expected_maps, strict=True):
        assert np.linalg.norm(each - expected_each) < 1e-4 * np.linalg.norm(each)
    np.testing.assert_array_equal(actual.head_weights[0], expected.head_weights[0])
    assert actual.image_size == expected.image_size


def test_predict_on_a_cpu_repeats_the_run_without_importing_keras(scans, tmp_path):
    run = clogcd.train(scans, out=tmp_path / "run", image_size=28, method="baseline", epochs=1, frozen_blocks=8)
    program = """
import sys, clogcd, pandas
stored = pandas.read_csv(f"{sys.argv[1]}/predictions.csv")
table = clogcd.Run(sys.argv[1]).predict([f"{sys.argv[2]}/{path}" for path in stored.path])
print(abs(table.p_a - stored.p_a).max() < 1e-4, sorted({"keras", "tensorflow", "sklearn"} & set(sys.modules)))
"""
    assert run_python(program, run.path, scans).strip() == "True []"

import numpy as np
import pytest
from helpers import build_classifier

from clogcd.data.arrays import resize_batch
from clogcd.models.backbone_loading import build_input_scaling

IMAGES = np.random.default_rng(0).integers(0, 255, (2, 5, 64, 64, 3), np.uint8)


@pytest.mark.parametrize(("cached_batch_count", "expected_pass_count"), [(9, 0), (1, 2)])
def test_feature_extractor_follows_the_trained_weights(cached_batch_count, expected_pass_count, monkeypatch):
    settings = {"net": "resnet18", "weights": "none", "frozen_blocks": 3, "batch_size": 2}
    classifier = build_classifier(IMAGES.shape[2:], has_variable_size=True, **settings)
    cache, (first, second) = classifier.feature_extractor, IMAGES
    cache.max_bytes = cached_batch_count * 2 * 8 * 8 * 128 * 4

    def assert_matches_backbone(images, size):
        maps = classifier.backbone(build_input_scaling("imagenet")(resize_batch(images, size).astype(np.float32)))
        expected = np.mean(maps, axis=(1, 2))
        np.testing.assert_allclose(cache.compute_features(images, size), expected, atol=1e-4 * expected.max())

    assert_matches_backbone(first, (32, 32))
    assert_matches_backbone(first, (64, 64))
    assert_matches_backbone(second, (64, 64))
    kernel = classifier.backbone.trainable_weights[0]
    kernel.assign(-kernel)
    calls, predict = [], cache.frozen
    monkeypatch.setattr(cache, "frozen", lambda batch: calls.append(1) or predict(batch))
    assert_matches_backbone(first, (64, 64))
    assert len(calls) == expected_pass_count

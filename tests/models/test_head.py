import keras
import numpy as np

from clogcd.models.head import Head


def test_inherit_weights_keeps_the_class_probabilities_and_masks_the_rest():
    head, features = Head(4), np.random.default_rng(0).normal(size=(3, 108)).astype(np.float32)
    head.build(features.shape)
    classes, subclasses = np.array([0, 0, 0, 2]), np.array([0, 0, 1, 2])
    head.initialize_randomly(classes, np.random.default_rng(0))
    before = np.asarray(keras.ops.softmax(head(features)))
    head.inherit_weights(subclasses, classes)
    after = np.asarray(keras.ops.softmax(head(features)))
    assert before[:, [1, 3]].max() == 0
    np.testing.assert_allclose(after, before[:, [0, 0, 2, 3]] * [2 / 3, 1 / 3, 1, 1], atol=1e-6)

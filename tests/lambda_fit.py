"""A fit whose weights depend on λ at every epoch, and the same in NumPy. Runs under any back end."""

import keras
import numpy as np
from scipy.special import softmax

import clogcd
from clogcd.callbacks import LossScheduler

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = np.arange(24) % 3
INITIAL_KERNEL = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)
SAME_GROUP = np.array([[1, 0, 0], [0, 1, 1], [0, 1, 1]])


def compile_model(dtype="float32", activation=None, from_logits=True, **options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, activation, use_bias=False, dtype=dtype)])
    model.set_weights([INITIAL_KERNEL])
    model.compile(keras.optimizers.SGD(1.0), clogcd.TaskSpaceLoss([[0], [1, 2]], from_logits), **options)
    return model


def train_in_numpy(weights):
    kernel = INITIAL_KERNEL.copy()
    for weight in weights:
        p = softmax(X @ kernel, axis=1)
        within = p * SAME_GROUP[Y] / (p * SAME_GROUP[Y]).sum(axis=1, keepdims=True)
        kernel -= X.T @ (p - weight * within - (1 - weight) * np.eye(3)[Y]) / len(X)
    return kernel, -np.log(softmax(X @ kernel, axis=1)[np.arange(len(X)), Y]).mean()


def assert_matches_numpy(model, first_epoch=0, tolerance=1e-4):
    weights = [1, 0.75, 0.5, 0.25][first_epoch:]
    fit_arguments = {
        "epochs": 4,
        "initial_epoch": first_epoch,
        "batch_size": 24,
        "validation_data": (X, Y),
        "verbose": 0,
    }
    history = model.fit(X, Y, callbacks=[LossScheduler("linear", length=4)], **fit_arguments).history
    kernel, hard_loss = train_in_numpy(weights)
    assert history["lambda"] == weights
    np.testing.assert_allclose(model.get_weights()[0], kernel, atol=tolerance)
    np.testing.assert_allclose(history["val_loss"][-1], hard_loss, atol=tolerance)

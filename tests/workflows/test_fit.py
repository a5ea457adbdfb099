import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import build_tiny_backbone, make_arrays
from sklearn.metrics import f1_score, log_loss, recall_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clogcd
from clogcd.curriculum.method import OutputTransform
from clogcd.decomposition.features import EmbeddingExtractor
from clogcd.training import user_objects
from clogcd.training.class_metrics import ClassMetrics
from clogcd.training.data_loader import TrainingDataLoader
from clogcd.workflows.dataset_reader import DatasetReader

X, Y = make_arrays(24, 2)
SETTINGS = {"validation_data": make_arrays(12, 2, seed=1), "k": 2, "min_subclass_size": 2, "batch_size": 12}


def read_scalars(directory, tag):
    events = EventAccumulator(str(directory), {"tensors": 0}).Reload()
    return [float(tf.make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]


def test_fit_draws_from_a_random_pipeline_at_each_epoch(monkeypatch):
    def add_noise(image, label):
        return tf.cast(image, tf.float32) + tf.random.uniform(image.shape), label

    def find_cluster(image):
        return cluster_ids[np.abs(images - image).sum(axis=(1, 2, 3)).argmin()]

    def record_epoch(loader, epoch, samples, labels):
        epochs[epoch] = loader.images, labels
        set_epoch(loader, epoch, samples, labels)

    (images, cluster_ids), epochs, set_epoch = make_arrays(24, 4), {}, TrainingDataLoader.set_epoch
    monkeypatch.setattr(TrainingDataLoader, "set_epoch", record_epoch)
    pipeline = tf.data.Dataset.from_tensor_slices((images, cluster_ids // 2)).shuffle(24).map(add_noise).batch(5)
    clogcd.fit(build_tiny_backbone(), pipeline.prefetch(2), method="deg", epochs=2, features="backbone", **SETTINGS)
    assert len({np.sort(batch, axis=None).tobytes() for batch, _ in epochs.values()}) == 4
    pairs = [{(find_cluster(image), label) for image, label in zip(*epochs[epoch], strict=True)} for epoch in range(4)]
    assert pairs[0] == pairs[1] and len(pairs[0]) == 4 and {label for _, label in pairs[0]} == {0, 1, 2, 3}
    assert pairs[2] == pairs[3] == {(0, 0), (1, 0), (2, 2), (3, 2)}


class ShrinkingDataset(keras.utils.PyDataset):
    count, labels = 24, Y

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return X[: self.count], self.labels[: self.count]

    def on_epoch_end(self):
        self.count -= 4


def test_dataset_reader_keeps_the_image_count_and_rejects_new_labels():
    reader = DatasetReader(dataset := ShrinkingDataset(), X, np.array([0, 1]), None)
    images, targets, _ = reader.read_epoch(1, 1)
    actual = {(image.tobytes(), target) for image, target in zip(images[np.arange(24)], targets, strict=True)}
    assert actual == {(image.tobytes(), target) for image, target in zip(X[:20], Y, strict=False)}
    dataset.labels = Y + 1
    with pytest.raises(clogcd.InputError, match=r"epoch 3 has .* '1', '2'"):
        reader.read_epoch(2, 1)


def test_fit_uses_a_keras_optimizer_metrics_unlabelled_images_and_tensorboard(tmp_path, monkeypatch):
    optimizer, used, unlabelled_counts = keras.optimizers.AdamW(0.01, weight_decay=0.2), [], []
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    fit_extractor = EmbeddingExtractor.fit
    monkeypatch.setattr(
        EmbeddingExtractor, "fit", lambda *args: unlabelled_counts.append(len(args[3])) or fit_extractor(*args)
    )
    recorder = keras.callbacks.LambdaCallback(on_train_end=lambda logs: used.append(recorder.model.optimizer))
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2 if epoch else rate)
    history = clogcd.fit(
        build_tiny_backbone(),
        X,
        Y,
        optimizer=optimizer,
        metrics=["accuracy", keras.metrics.Recall(name="recall"), "sparse_categorical_crossentropy"],
        unlabelled=np.concatenate([make_arrays(5, seed=2)[0], SETTINGS["validation_data"][0][:3]]),
        callbacks=[schedule, recorder, keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, update_freq=1)],
        select_by="auc",
        method="asg",
        epochs=2,
        features="autoencoder",
        autoencoder_epochs=1,
        label_smoothing=0,
        **SETTINGS,
    ).history
    assert type(used[0]) is keras.optimizers.AdamW and used[0].weight_decay == 0.2 and not optimizer.built
    assert used[0]._exclude_from_weight_decay_pattern.pattern == "bias" and unlabelled_counts == [5]
    np.testing.assert_allclose(history.learning_rate, [0.01, 0.005, 0.0025, 0.00125], rtol=1e-6)
    np.testing.assert_allclose(history.val_sparse_categorical_crossentropy, history.val_loss, atol=1e-4)
    np.testing.assert_allclose(history.sparse_categorical_crossentropy[:2], history.loss[:2], atol=1e-4)
    assert (history.sparse_categorical_crossentropy < history.loss - 0.1)[2:].all()  # classes against sub-classes
    assert history[["accuracy", "recall", "val_recall"]].notna().all(axis=None) and history.val_auc.iloc[-1] == 1
    np.testing.assert_allclose(read_scalars(tmp_path / "validation", "epoch_loss"), history.val_loss, rtol=1e-6)


def test_train_writes_tensorboard_logs(scans, quick_settings, tmp_path):
    callbacks = [keras.callbacks.TensorBoard(tmp_path / "logs", histogram_freq=1, write_steps_per_second=True)]
    run = clogcd.train(scans, out=tmp_path / "run", method="baseline", callbacks=callbacks, **quick_settings)
    history = pd.read_csv(run.path / "history.csv")
    np.testing.assert_allclose(read_scalars(tmp_path / "logs" / "train", "epoch_loss"), history.loss, rtol=1e-6)
    np.testing.assert_allclose(read_scalars(tmp_path / "logs" / "validation", "epoch_auc"), history.val_auc, rtol=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_metrics_match_scikit_learn(class_count):
    def count_last_class(y_true, y_pred):
        return keras.ops.cast(y_true == class_count - 1, "float32")

    rng = np.random.default_rng(0)
    targets, probabilities = rng.integers(class_count, size=50), rng.dirichlet(np.ones(class_count), 50)
    recall = keras.metrics.Recall(class_id=None if class_count == 2 else 1, name="recall")
    identifiers = [recall, keras.metrics.F1Score(name="f1"), keras.losses.categorical_crossentropy, count_last_class]
    metrics = ClassMetrics(identifiers, np.arange(class_count), OutputTransform())
    f1_scores = f1_score(targets, probabilities.argmax(axis=1), average=None)
    expected = {f"f1_{index}": value for index, value in enumerate(f1_scores)} | {
        "recall": recall_score(targets == 1, probabilities[:, 1] > 0.5),
        "categorical_crossentropy": log_loss(targets, probabilities),
        "count_last_class": (targets == class_count - 1).mean(),
    }
    assert metrics.score_probabilities(targets, probabilities) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_weight": {0: 2}}, 'balance="weights"'),
        ({"optimizer": keras.optimizers.AdamW(), "learning_rate": 0.1}, "'learning_rate' configures"),
        ({"optimizer": keras.optimizers.AdamW(use_ema=True)}, "use_ema"),
        ({"metrics": ["unknown"]}, "The metric 'unknown'"),
        ({"unlabelled": X, "features": "backbone"}, "does not use"),
        ({"callbacks": [clogcd.callbacks.GranularityScheduler()]}, "would change what the plan controls"),
        ({"callbacks": [keras.callbacks.TensorBoard()]}, r"pip install \"\.\[tensorboard\]"),
    ],
)
def test_fit_rejects_invalid_arguments(arguments, message, monkeypatch):
    monkeypatch.setattr(user_objects, "find_spec", lambda name: None)
    with pytest.raises(clogcd.InputError, match=message):
        clogcd.fit(build_tiny_backbone(), X, Y, **SETTINGS, **arguments)

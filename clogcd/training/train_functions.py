"""Gives a model one training function for all items of its loader. Only the compilation differs between back ends."""

from typing import Any

import keras
import numpy as np

from clogcd.training.data_loader import TrainingDataLoader


def prepare_fit(model: keras.Model, loader: TrainingDataLoader) -> Any:
    """Sets the `train_function` of the compiled `model`, and returns the data to pass to its `fit`.

    A call of several steps returns no logs, so that nothing is read back from the device within an epoch.
    """
    if keras.backend.backend() == "jax":
        return _prepare_jax_fit(model, loader)
    return _prepare_tensorflow_fit(model, loader)


def _prepare_tensorflow_fit(model: keras.Model, loader: TrainingDataLoader) -> Any:
    import tensorflow as tf

    @tf.function(jit_compile=model.jit_compile, autograph=False)
    def run_step(images: Any, rows: dict[str, Any]) -> Any:
        return model.train_step(loader.assemble_batch(images, rows))

    def run_steps(item: dict[str, Any]) -> Any:
        images = item.get("images", loader.resident_images)
        if loader.steps_per_call == 1:
            return run_step(images, loader.select_step(item, 0))

        def advance_step(step: Any) -> Any:
            run_step(images, loader.select_step(item, step))  # XLA would compile again for each `step`
            return [step + 1]

        tf.while_loop(lambda step: step < item["step_count"], advance_step, [0], parallel_iterations=1)
        return {}

    dataset = _build_tf_dataset(loader)
    # Keras would trace again for each image size, so a resumed run would round differently.
    function = tf.function(run_steps, input_signature=[dataset.element_spec], autograph=False)
    model.train_function = lambda iterator: function(next(iterator))
    return dataset


def _build_tf_dataset(loader: TrainingDataLoader) -> Any:
    """Keras's own adapter would fix the image size, and turn on autotuning."""
    import tensorflow as tf

    example = loader[0]
    shapes: dict[str, tuple] = {name: values.shape for name, values in example.items()}
    if loader.config.start_scale < 1:
        shapes["images"] = (shapes["images"][0], None, None, shapes["images"][3])

    def load_item(index: Any) -> dict[str, Any]:
        dtypes = [tf.as_dtype(values.dtype) for values in example.values()]
        tensors = tf.numpy_function(lambda index: list(loader[index].values()), [index], dtypes)
        return {name: tf.ensure_shape(tensor, shapes[name]) for name, tensor in zip(shapes, tensors, strict=True)}

    options = tf.data.Options()
    options.autotune.enabled = False  # each epoch would wait for the previous one's tuning thread to wake
    dataset = tf.data.Dataset.range(len(loader)).map(
        tf.autograph.experimental.do_not_convert(load_item), loader.workers
    )
    return dataset.prefetch(loader.workers).with_options(options)


def _prepare_jax_fit(model: keras.Model, loader: TrainingDataLoader) -> Any:
    import jax

    @jax.jit
    def run_steps(state: Any, resident_images: Any, item: dict[str, Any]) -> Any:
        def run_step(step: Any, state: Any) -> Any:
            batch = loader.assemble_batch(item.get("images", resident_images), loader.select_step(item, step))
            return model.train_step(state, batch)

        if loader.steps_per_call == 1:
            return run_step(0, state)
        return {}, jax.lax.fori_loop(0, item["step_count"], lambda *arguments: run_step(*arguments)[1], state)

    def run_item(state: Any, iterator: Any) -> Any:
        result = run_steps(state, loader.resident_images, next(iterator))
        jax.block_until_ready(state)  # the previous call's result, so that the queue holds one call at most
        return result

    # `fit` would build the loss by calling the model on an item.
    logits = np.zeros((1, model.output_shape[-1]), np.float32)
    jax.eval_shape(lambda logits: model.compute_loss(None, np.zeros(1, np.int32), logits), logits)
    model.train_function = run_item
    return loader

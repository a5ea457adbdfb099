import numpy as np
from helpers import CPU, RESIDENT_GPU, STREAMING_GPU
from hypothesis import given
from hypothesis import strategies as st

from clogcd.config.schema import AugmentationConfig
from clogcd.curriculum.samplers import EpochSamples
from clogcd.training.data_loader import TrainingDataLoader


@given(st.integers(1, 60), st.integers(1, 12), st.sampled_from([CPU, RESIDENT_GPU, STREAMING_GPU]))
def test_data_loader_shows_each_sample_once_in_one_shape_at_its_weight(count, batch_size, hardware):
    images = np.arange(count, dtype=np.uint8)[:, None, None, None] * np.ones((2, 2, 1), np.uint8)
    loader = TrainingDataLoader(images, AugmentationConfig(augment=False), batch_size, hardware)
    order = np.random.default_rng(0).permutation(count)
    loader.set_epoch(0, EpochSamples(order, order + 1.0), np.arange(count))
    items, seen = [loader[index] for index in range(len(loader))], []
    assert (loader.resident_images is not None) == (hardware is RESIDENT_GPU)
    assert len({tuple(values.shape for values in item.values()) for item in items}) == 1
    for item in items:
        for step in range(item["step_count"]):
            rows = loader.select_step(item, step)
            batch, labels, weights = map(np.asarray, loader.assemble_batch(item.get("images", images), rows))
            assert (batch[:, 0, 0, 0] == labels).all() and len(batch) >= 2 - hardware.is_gpu
            assert np.isclose(weights.mean(), (labels[weights > 0] + 1).mean()) and (weights > 0).sum() <= batch_size
            seen += labels[weights > 0].tolist()
    assert seen == order.tolist()

import numpy as np
import pytest
import tensorflow as tf

from clogcd.data.arrays import convert_to_arrays


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("is_one_hot", [True, False])
@pytest.mark.parametrize("batching", [None, (4, False), (4, True), (6, False)])
def test_convert_to_arrays_reads_a_dataset_whose_height_equals_its_class_count(channels, is_one_hot, batching):
    images, labels = np.random.default_rng(0).random((12, 4, 4, *channels)), np.arange(12) % 4
    dataset = tf.data.Dataset.from_tensor_slices((images, np.eye(4)[labels] if is_one_hot else labels))
    actual_images, actual_labels = convert_to_arrays(dataset.batch(*batching) if batching else dataset)
    np.testing.assert_array_equal(actual_images, images.reshape(12, 4, 4, -1))
    np.testing.assert_array_equal(actual_labels, labels)

from clogcd.decomposition.autoencoder import build_autoencoder


def test_build_autoencoder_matches_the_published_architecture():
    autoencoder, encoder = build_autoencoder((100, 100, 3), (16, 8), "sigmoid", seed=0)
    assert (autoencoder.output_shape, encoder.output_shape) == ((None, 100, 100, 3), (None, 25 * 25 * 8))
    assert encoder.count_params() == (27 + 1) * 16 + (144 + 1) * 8

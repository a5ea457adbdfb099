import numpy as np
import pytest
from scipy.special import softmax

from clogcd.metrics.calibration import fit_calibration, predict_classes


def test_fit_calibration_corrects_overconfidence_and_restores_the_prior():
    rng = np.random.default_rng(0)
    targets = (rng.random(20_000) < 0.1).astype(int)
    logits = np.column_stack([np.zeros(len(targets)), 2 * (rng.normal(size=len(targets)) + 2 * targets - 1)])
    balanced = softmax(3 * logits, axis=1)  # the true log-likelihood ratio, scaled by 3
    calibration = fit_calibration(balanced, targets, np.array([900, 100]))
    calibrated = softmax(np.log(balanced) / calibration.temperature + calibration.shift, axis=1)
    assert calibration.temperature == pytest.approx(3, rel=0.05)
    assert calibrated[:, 1].mean() == pytest.approx(targets.mean(), abs=0.005)
    assert (predict_classes(calibrated, calibration.shift) == balanced.argmax(axis=1)).all()

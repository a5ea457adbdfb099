"""Classification metrics, calibration, confidence intervals and significance tests."""

"""The structure that a run's JSON files must have, as templates for `check_shape`."""

from clogcd.utils.shapes import Number

SCORE_SHAPE = {
    **dict.fromkeys(("accuracy", "balanced_accuracy", "precision", "recall", "f1", "paper_f1", "auc"), Number | None),
    "easy_accuracy?": Number,
    "easy_auc?": Number,
}
TEST_SCORE_SHAPE = SCORE_SHAPE | {
    "accuracy": Number,
    "images": int,
    "confusion_matrix": [[int]],
    "intervals": {"*?": (Number, Number)},
}
SETTINGS_SHAPE = {
    **dict.fromkeys(("preset", "method", "net", "split"), str),
    **dict.fromkeys(("seed", "k", "step", "iterations", "image_budget"), int),
    "image_size": [int],
    "augment": bool,
}
DATA_SHAPE = {"name": str | None, "fingerprint": str, "images": int, "patients": int, "partial": bool}
HARDWARE_SHAPE = {"device": str, "precision": str}
PREPROCESSING_SHAPE = {"version": int, "image_size": (int, int), "intensity_range?": (Number, Number), "cropped?": bool}
DESCRIPTION_SHAPE = {
    "settings": SETTINGS_SHAPE | {"patient_pattern": str | None},
    "identity": SETTINGS_SHAPE,
    "classes": [str],
    "easy_groups": [int],
    "preprocessing": PREPROCESSING_SHAPE | {"folds?": [PREPROCESSING_SHAPE]},
    "data": DATA_SHAPE,
    "versions": {"*": str},
    "hardware": HARDWARE_SHAPE,
    "notes": {"split": str, "cautions": [str], "audit": [str]},
    "folds": [str],
    "callbacks?": [dict],
    "mirrored?": bool,
}
RECORDED_METRICS_SHAPE = {
    "val": SCORE_SHAPE,
    "test": TEST_SCORE_SHAPE | {"per_case?": SCORE_SHAPE},
    "unseen?": TEST_SCORE_SHAPE,
    "mean?": SCORE_SHAPE,
    "largest_class": SCORE_SHAPE | {"class": str},
    "counts": {"*": {"train": int, "val": int, "test": int}},
    "epochs": int,
    "steps": int,
    "training_seconds": Number,
    "iterations": [{"iteration": int, **dict.fromkeys(("accuracy", "precision", "recall", "paper_f1"), Number)}],
}
SPLIT_METRICS_SHAPE = RECORDED_METRICS_SHAPE | {
    "calibration": {"shift": [Number]},
    "selected": {"epoch": int},
    "subclass_agreement?": {"*": Number},
}
POOLED_METRICS_SHAPE = RECORDED_METRICS_SHAPE | {
    "calibration": {"shift": [Number]},
    "mean": SCORE_SHAPE,
    "deviation": SCORE_SHAPE,
    "folds": [SPLIT_METRICS_SHAPE],
}
EXAMPLES_SHAPE = {"gallery": list, "mistakes": [{"confidence": Number}]}

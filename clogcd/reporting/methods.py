"""A run's methods paragraph, from its settings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from clogcd.config.stored_files import RunDescription
from clogcd.curriculum.method import METHODS
from clogcd.models.registry import BACKBONES, get_backbone_spec
from clogcd.reporting.summaries import SELECTION_METRIC_NAMES
from clogcd.reporting.tables import format_alternatives

FEATURE_DESCRIPTIONS = {
    "autoencoder": "the codes of a convolutional autoencoder of the images",
    "maps": "the codes of a convolutional autoencoder of the pretrained network's feature maps",
    "backbone": "the pretrained network's pooled features",
}
SCHEDULE_DESCRIPTIONS = {
    "cosine": "warmed up over one epoch and then decayed on a cosine schedule",
    "stepwise": "multiplied by {decay:g} every {decay_every} epochs of a stage",
    "drop": "multiplied by {decay:g} after {decay_every} epochs",
}
OPTIMIZER_DESCRIPTIONS = {
    "sgd": "SGD (momentum {momentum:g})",
    "adam": "Adam",
    "adamw": "AdamW (weight decay {weight_decay:g}, layer-wise learning-rate decay {layer_decay:g})",
}
BALANCE_DESCRIPTIONS = {
    "none": "",
    "weights": "The loss weighted the classes equally.",
    "sampling": "Classes were sampled equally often.",
    "subclasses": "Each class was divided into a hard sub-class, where a cross-validated linear probe on the training "
    "images tended to fail, and the rest. Classes, and the sub-classes within each, were sampled equally often.",
}
AUGMENTATION_DESCRIPTIONS = {
    ("upright", False): "rotations, shifts and zooms for {warp_share:.0%} of the samples",
    ("dihedral", False): "right-angle rotations",
    ("upright", True): "horizontal flips, with rotations, shifts and zooms for {warp_share:.0%} of the samples",
    ("dihedral", True): "flips and right-angle rotations",
}


def format_methods_paragraph(
    description: RunDescription, history: pd.DataFrame, counts: dict[str, dict[str, int]]
) -> str:
    """Describes a run for the methods section of a paper.

    Args:
        description: The run's `config.json`.
        history: Its `history.csv`, or that of the first fold.
        counts: For each class, its number of images in each split.
    """
    settings, notes = description["settings"], description["notes"]
    preprocessing, is_mirrored = description["preprocessing"], description.get("mirrored", True)
    totals, pooling = pd.DataFrame(counts).sum(axis=1), get_backbone_spec(settings["net"]).pooling
    heights = history.get("image_height", pd.Series()).dropna().astype(int).unique()
    is_resized_progressively = len(heights) > 1
    sentences = [
        f"We trained {_describe_backbone(settings)} on {totals['train']} images "
        f"of {len(description['classes'])} classes, "
        + "cropped to their foreground and " * bool(preprocessing.get("cropped"))
        + "resized to {}×{} pixels.".format(*preprocessing["image_size"]),
        f"The last layer's input came from {pooling}." if pooling else "",
        f"Another {totals['val']} images served for validation, and {totals['test']} for testing"
        + ("; these counts are the first fold's." if settings["folds"] else "."),
        f"Training began on images {heights[0]} pixels high, with progressive resizing to the full size."
        if is_resized_progressively
        else "",
        f"We used {notes['split'][0].lower()}{notes['split'][1:]}",
        notes["method"],  # empty in a migrated format-1 description
        *_describe_stages(settings, history),
        _describe_optimizer(settings, len(history)),
        _describe_augmentation(settings, is_mirrored),
        BALANCE_DESCRIPTIONS[settings["balance"]],
        "Predictions averaged the features of each image and of its horizontal flip."
        if settings["flip_average"] and settings["augment"] and is_mirrored
        else "",
        f"The {'full-size ' * is_resized_progressively}checkpoint with the best validation "
        f"{SELECTION_METRIC_NAMES[settings['select_by']]} was calibrated by temperature scaling on the validation "
        "set, and scored on the test set.",
        *_describe_evaluation(settings),
        "The 95% intervals of accuracy and the macro scores are Korn–Graubard intervals with the variance of a "
        "bootstrap over the groups of patients and copies, widened by Clopper–Pearson bounds on unobserved outcomes. "
        "Those of sensitivity, specificity, PPV and NPV are Clopper–Pearson intervals at the effective sample size, "
        "and that of a class's AUC uses DeLong's variance, summed within groups.",
        f"The seed was {settings['seed']} and the split's seed {settings['split_seed']}.",
        f"Software: {', '.join(f'{name} {version}' for name, version in description['versions'].items())}.",
        f"Hardware: {description['hardware']['device']}, in {' and '.join(history.precision.unique())}.",
    ]
    return " ".join(filter(None, sentences))


def _describe_backbone(settings: dict[str, Any]) -> str:
    spec = get_backbone_spec(settings["net"])
    if spec.name not in BACKBONES:
        return f"a {spec.title}"
    origins = {"imagenet": f"pretrained on {spec.pretraining}", "none": "from random weights"}
    return f"{spec.title}, {origins.get(settings['weights'], 'from user-supplied weights')},"


def _describe_stages(settings: dict[str, Any], history: pd.DataFrame) -> Iterator[str]:
    if history.level.max() > 1 and not METHODS[settings["method"]].has_random_subclasses:
        yield (
            f"Sub-classes were found within each class by k-means on {FEATURE_DESCRIPTIONS[settings['features']]}, "
            "from training images only, and a class's probability was the sum over its sub-classes."
        )
        if settings["unlabelled"]:
            yield "The autoencoder also learned from unlabelled images."
    if history.stage.max() > 1:
        yield f"Each stage started from the {settings['carry']} weights of the previous stage."
        yield f"The last stage had {(history.stage == history.stage.max()).sum()} epochs."


def _describe_evaluation(settings: dict[str, Any]) -> Iterator[str]:
    if settings["folds"]:
        yield "Each image was tested by its own fold's model alone; new images get the mean of all folds' models."
    if settings["positive_class"]:
        yield f"A positive finding was {format_alternatives(settings['positive_class'])}."
    owner = "each fold's" if settings["folds"] else "the"
    for metric in ("sensitivity", "specificity"):
        if target := settings[f"target_{metric}"]:
            yield (
                f"The threshold on its probability was chosen on {owner} "
                f"validation set for a {metric} of {100 * target:g}%, and applied unchanged to the test set."
            )
    if settings["subgroups"]:
        yield f"Test scores were also computed within subgroups by {', '.join(settings['subgroups'])}."


def _describe_optimizer(settings: dict[str, Any], epoch_count: int) -> str:
    optimizer = OPTIMIZER_DESCRIPTIONS[settings["optimizer"]].format(**settings)
    is_constant = settings["rate_schedule"] != "cosine" and settings["decay"] == 1
    schedule = "held constant" if is_constant else SCHEDULE_DESCRIPTIONS[settings["rate_schedule"]].format(**settings)
    options = ", ".join(_describe_training_options(settings))
    return (
        f"The optimizer was {optimizer}, for {epoch_count} epochs in batches of up to {settings['batch_size']}, "
        f"at a learning rate of {settings['learning_rate']:g} ({settings['head_learning_rate']:g} for the last "
        f"layer) {schedule}" + (f", with {options}." if options else ".")
    )


def _describe_training_options(settings: dict[str, Any]) -> Iterator[str]:
    spec, is_sgd = get_backbone_spec(settings["net"]), settings["optimizer"] == "sgd"
    has_adaptive_clipping = is_sgd and settings["clip_ratio"] > 0
    if settings["label_smoothing"]:
        yield f"label smoothing of {settings['label_smoothing']:g}"
    if settings["l2"]:
        yield f"an L2 penalty of {settings['l2']:g}"
    if is_sgd and (rank := settings["damped_directions"]):
        yield f"each kernel's gradient preconditioned along the {rank} principal directions of its initial inputs"
    if has_adaptive_clipping:
        yield f"each backbone weight's gradient clipped to {settings['clip_ratio']:g} of that weight's norm"
    if settings["clip_norm"]:
        yield f"{'the other ' * has_adaptive_clipping}gradients clipped to norm {settings['clip_norm']:g}"
    if settings["statistics"] == "frozen" and spec.has_batch_normalization:
        yield "frozen batch normalization statistics" + ", scales and shifts" * settings["freeze_norms"]
    if settings["frozen_blocks"]:
        yield f"the first {settings['frozen_blocks']} of {len(spec.block_starts) + 1} blocks frozen"
    if settings["centre_features"]:
        yield "the last layer's inputs centered"


def _describe_augmentation(settings: dict[str, Any], is_mirrored: bool) -> str:
    if not settings["augment"]:
        return "No augmentation was used."
    geometric = AUGMENTATION_DESCRIPTIONS[settings["augmentation"], is_mirrored].format(**settings)
    photometric = ", and with changes of brightness and gamma" if settings["strong_augmentation"] else ""
    return f"Training images were augmented with {geometric}{photometric}."

"""The layers of default settings: base, preset, backbone, data set, method, and dependent defaults."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clogcd.config.schema import PIXEL_AUTOENCODER_FILTERS, get_options
from clogcd.curriculum.method import METHODS
from clogcd.data.manifests import find_manifest, load_manifest
from clogcd.models.registry import BACKBONES, get_backbone_spec

type Settings = Mapping[str, Any]

# Plain fine-tuning, without what the fast preset gains from a known, pretrained backbone.
PLAIN_FINE_TUNING = {
    "statistics": "batch",
    "freeze_norms": False,
    "frozen_blocks": 0,
    "features": "autoencoder",
    "centre_features": False,
    "clip_ratio": 0.0,
    "damped_directions": 0,
    "label_smoothing": 0.0,
    "step": 1,
    "final_share": 0.0,
}
PAPER = PLAIN_FINE_TUNING | {
    "split": "image",
    "val_fraction": 0.2,
    "test_fraction": 0.1,
    "iterations": 20,
    "head_start": "fresh",
    "carry": "best",
    "autoencoder_epochs": 50,
    "min_subclass_size": 1,
    "image_size": 224,
    "flip_average": False,
    "mirror": "on",
    "epochs": 50,
    "batch_size": 50,
    "head_learning_rate": 0.01,
    "momentum": 0.0,
    "rate_schedule": "stepwise",
    "clip_norm": 0.0,
    "select_by": "accuracy",
    "score_iterations": True,
}
# The fast preset, without its savings.
ACCURATE = {"image_size": 224, "frozen_blocks": 0, "batch_size": 32, "image_budget": 40_000}
PRESET_NETS = {"accurate": "dinov2-small", "paper": "resnet50"}
CONVOLUTIONAL_NET = "resnet50"
MIN_SGD_LEARNING_RATE = 1e-3  # from here on, AdamW would destroy the pretrained features
# For each setting: whether a value needs a convolutional network that is trained with SGD.
CONVOLUTIONAL_VALUES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("statistics", "freeze_norms", "momentum", "clip_ratio", "damped_directions"), lambda _: True),
    "optimizer": lambda name: name == "sgd",
    "learning_rate": lambda rate: rate >= MIN_SGD_LEARNING_RATE,
    "head_learning_rate": lambda rate: rate >= 10 * MIN_SGD_LEARNING_RATE,
    "start_scale": lambda scale: scale < 1,
    "weights": lambda weights: weights == "none" or Path(weights).is_file(),
}


class DependentDefault(NamedTuple):
    """Defaults that follow from another setting. They never replace a value that the user gave.

    Attributes:
        reason: The layer's name in the plan.
        applies: The condition, on the settings so far and the layer that set each.
        settings: The defaults.
        replaces_layers: Whether they also replace what a preset, backbone, data set or method set.
    """

    reason: str
    applies: Callable[[Settings, Mapping[str, str]], object]
    settings: Settings
    replaces_layers: bool


DEPENDENT_DEFAULTS = (
    DependentDefault(
        "autoencoder of pixels",
        lambda settings, _: settings["features"] == "autoencoder",
        {"autoencoder_filters": PIXEL_AUTOENCODER_FILTERS, "autoencoder_epochs": 8},
        replaces_layers=False,
    ),
    DependentDefault(
        "image size", lambda _, sources: sources["image_size"] == "user", {"fit_aspect": False}, replaces_layers=True
    ),
    DependentDefault("folds", lambda settings, _: settings["folds"], {"val_fraction": 0.2}, replaces_layers=True),
    DependentDefault(
        "balance",
        lambda settings, _: settings["balance"] == "subclasses",
        {"select_by": "worst_subclass"},
        replaces_layers=True,
    ),
    DependentDefault(
        "decay",
        lambda _, sources: "user" in (sources["decay"], sources["decay_every"]),
        {"rate_schedule": "stepwise"},
        replaces_layers=False,
    ),
    DependentDefault(
        "no preconditioner",
        lambda settings, _: settings["damped_directions"] == 0,
        {"learning_rate": 0.01, "head_learning_rate": 0.02},
        replaces_layers=False,
    ),
    DependentDefault(
        "Adam",
        lambda settings, sources: (
            settings["optimizer"] != "sgd"
            and not any(sources[name].startswith("method") for name in ("learning_rate", "head_learning_rate"))
        ),
        {"learning_rate": 1e-4, "head_learning_rate": 1e-3},
        replaces_layers=True,
    ),
    DependentDefault(
        "total epochs", lambda settings, _: settings["total_epochs"], {"epochs": None}, replaces_layers=True
    ),
)


def get_base_settings() -> dict[str, Any]:
    """Returns the schema's defaults."""
    return {name: option.default for name, option in get_options().items()}


def merge_layers(overrides: Settings) -> tuple[dict[str, Any], dict[str, str]]:
    """Applies the layers in order.

    Args:
        overrides: The user's settings, which no layer replaces.

    Returns:
        Every setting, and the name of the layer that set it.
    """
    base = get_base_settings()
    settings = {**base, **overrides}
    sources = dict.fromkeys(base, "base") | dict.fromkeys(overrides, "user")

    def apply_layer(name: str, values: Settings, replaces_layers: bool = True) -> None:
        for key, value in values.items():
            if sources[key] == "base" or (replaces_layers and sources[key] != "user"):
                settings[key], sources[key] = value, name

    preset = settings["preset"]
    apply_layer(*_choose_default_net(settings["dataset"], preset, overrides))
    net = settings["net"]
    apply_layer(f"preset {preset}", _get_preset_settings(preset))
    apply_layer("backbone", _get_backbone_settings(net, settings["weights"], preset))
    apply_layer("data set", _get_dataset_settings(settings["dataset"], net, preset))
    apply_layer(f"method {settings['method']}", METHODS[settings["method"]].get_defaults(settings, overrides))
    for default in DEPENDENT_DEFAULTS:
        if default.applies(settings, sources):
            apply_layer(default.reason, default.settings, default.replaces_layers)
    return settings, sources


def _choose_default_net(dataset: str, preset: str, overrides: Settings) -> tuple[str, Settings]:
    """Returns the name and the settings of the layer that chooses the backbone, which other layers depend on."""
    if net := _get_dataset_settings(dataset, None, preset).get("net"):
        return "data set", {"net": net}
    for name, value in overrides.items():
        if preset != "paper" and name in CONVOLUTIONAL_VALUES and CONVOLUTIONAL_VALUES[name](value):
            return f"your {name}", {"net": CONVOLUTIONAL_NET}
    return f"preset {preset}", {"net": PRESET_NETS[preset]} if preset in PRESET_NETS else {}


def _get_preset_settings(preset: str) -> Settings:
    if preset != "paper":
        return ACCURATE if preset == "accurate" else {}
    fallback = load_manifest("cxr")  # for the data sets and backbones that the paper does not have
    return PAPER | fallback.paper | fallback.paper_by_net["resnet50"]


def _get_backbone_settings(net: Any, weights: str, preset: str) -> Settings:
    spec = get_backbone_spec(net)
    is_pretrained = spec.name in BACKBONES and weights != "none"
    defaults = spec.defaults.get("paper" if preset == "paper" else "fast", {})
    return {
        "input_scale": spec.normalization,
        **{name: value for name, value in defaults.items() if preset != "accurate" or name not in ACCURATE},
        **({} if is_pretrained else PLAIN_FINE_TUNING),
    }


def _get_dataset_settings(dataset: str, net: Any, preset: str) -> Settings:
    if not (manifest := find_manifest(dataset)):
        return {}
    if preset != "paper":
        return manifest.settings | manifest.fast
    return manifest.settings | manifest.paper | manifest.paper_by_net.get(get_backbone_spec(net).name, {})

"""From the user's raw settings to a validated `Config`."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clogcd.config.schema import Config, DecompositionConfig, convert_to_json, get_options
from clogcd.config.validators import ChoiceParser, Parser, parse_setting
from clogcd.curriculum.method import METHODS, create_method
from clogcd.curriculum.schedules import SCHEDULES
from clogcd.models.registry import get_backbone_spec, parse_backbone
from clogcd.presets.layers import merge_layers
from clogcd.utils.errors import InputError, format_option

# These select layers, so `find_overrides` settles them first.
SELECTORS = (
    "preset",
    "groups",
    "method",
    "net",
    "weights",
    "folds",
    "balance",
    "image_size",
    "optimizer",
    "features",
    "damped_directions",
    "total_epochs",
)


def resolve_config(**raw_options: Any) -> Config:
    """Validates the user's settings, and fills in the others from the layers of defaults.

    Args:
        **raw_options: Settings by keyword, as text or as Python values. None stands for the default.

    Raises:
        InputError: If a keyword is unknown, a value is invalid, or settings conflict.
    """
    if "no_augment" in raw_options:
        raw_options["augment"] = not raw_options.pop("no_augment")
    for name in raw_options.keys() - get_options().keys():
        matches = difflib.get_close_matches(name, get_options(), 1)
        raise InputError(f"There is no setting {name!r}." + (f" Did you mean {matches[0]!r}?" if matches else ""))
    overrides = _parse_settings({name: value for name, value in raw_options.items() if value is not None})
    if "epochs" in overrides and "total_epochs" in overrides:
        raise InputError(
            f"Pass {format_option('epochs')} (of each stage) or {format_option('total_epochs')}, not both."
        )
    config = Config.from_settings(*_resolve_settings(overrides))
    if not config.split.folds and config.split.val_fraction + config.split.test_fraction >= 1:
        names = f"{format_option('val_fraction')} and {format_option('test_fraction')}"
        raise InputError(f"{names} must add up to less than 1, to leave images for training.")
    _validate_unlabelled(config.decomposition)
    get_backbone_spec(config.model.net).validate_config(config.model, config.data.image_size)
    create_method(config.curriculum).validate_config()
    return config


def get_overrides(config: Config) -> dict[str, Any]:
    """Returns the settings that the user gave. `resolve_config` turns them into `config` again."""
    return {name: value for name, value in config.settings.items() if config.sources[name] == "user"}


def find_overrides(identity: Mapping[str, Any], dataset: str) -> list[str]:
    """Returns the names of the settings that a user must give to arrive at a run's settings.

    Args:
        identity: The run's `Config.identity`.
        dataset: Its `dataset` setting, which selects a layer.
    """
    overrides = {"dataset": dataset}
    settings, _ = _resolve_settings(overrides)
    for name in (*SELECTORS, *identity):
        if name in identity and name in settings and convert_to_json(settings[name]) != identity[name]:
            overrides[name] = identity[name]
            settings, _ = _resolve_settings(overrides)
    return [name for name in identity if name in overrides]


def get_parser(name: str) -> Parser:
    """Returns the parser of the setting `name`. The choices of three settings come from registries."""
    registry_parsers: dict[str, Parser] = {
        "method": ChoiceParser(METHODS),
        "net": parse_backbone,
        "schedule": lambda value: value if callable(value) else ChoiceParser(SCHEDULES)(value),
    }
    return get_options()[name].parser or registry_parsers[name]


def _validate_unlabelled(config: DecompositionConfig) -> None:
    if config.unlabelled and config.features == "backbone":
        raise InputError(
            f"{format_option('unlabelled')} trains the autoencoder, which {format_option('features', 'backbone')} "
            f"does not use. Pass {format_option('features', 'maps')}."
        )
    if config.unlabelled and not Path(config.unlabelled).is_dir():
        raise InputError(f"{format_option('unlabelled')} must be a directory; got {config.unlabelled!r}.")


def _resolve_settings(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    settings, sources = merge_layers(overrides)
    layered = {name: value for name, value in settings.items() if sources[name] not in ("base", "user")}
    return settings | _parse_settings({name: value for name, value in layered.items() if value is not None}), sources


def _parse_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: parse_setting(name, get_parser(name), value) for name, value in settings.items()}

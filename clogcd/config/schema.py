"""Every setting, declared once. The command's options and Python's keywords are both generated from this."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from clogcd.config import validators
from clogcd.config.validators import ChoiceParser, Parser, make_float_parser, make_int_parser, parse_bool, parse_path
from clogcd.utils.io import hash_directory, hash_file, hash_json

TABLE_COLUMNS = ("path", "label", "patient", "case", "split", "fold")
# These say where files are, or how this machine computes. A run may resume with other values.
MACHINE_SETTINGS = ("dataset", "data_dir", "out", "cache_dir", "precision", "device", "xla")
PIXEL_AUTOENCODER_FILTERS = (16, 8)

parse_count = make_int_parser(1)
parse_seed = make_int_parser(0, 2**31 - 1)
parse_positive, parse_nonnegative = make_float_parser(), make_float_parser(allow_zero=True)
parse_fraction = make_float_parser(1, allow_zero=True)


class Option(NamedTuple):
    """The declaration of one setting.

    Attributes:
        default: Its value in the base layer, which is the `fast` preset.
        parser: Validates a value. None if the choices are a registry's, which `clogcd.presets` supplies.
        help: Its help text.
        is_common: Whether `--help` lists it; `--help-all` lists all.
    """

    default: Any
    parser: Parser | None
    help: str
    is_common: bool


def _declare(default: Any, parser: Parser | tuple[str, ...] | None, help_text: str, common: bool = False) -> Any:
    parser = ChoiceParser(parser) if isinstance(parser, tuple) else parser
    return field(default=default, metadata={"option": Option(default, parser, help_text, common)})


@dataclass(frozen=True)
class DataConfig:
    """Where the data set is, and how it is read."""

    dataset: str = _declare(
        "", parse_path, "a named data set, a directory of classes, a label table, or a MedMNIST .npz", True
    )
    data_dir: str | None = _declare(None, parse_path, "your copy of a named data set, or a table's images", True)
    patient_pattern: str | None = _declare(None, validators.parse_pattern, "regex for the patient in each path", True)
    merge_patient_suffix: bool = _declare(
        True, parse_bool, "treat IDs that nearly match (007 and 7, P4 and P4B) as one"
    )
    infer_groups: bool = _declare(
        True, parse_bool, "also group by other columns, directories, file names and DICOM IDs"
    )
    skip_unreadable: bool = _declare(False, parse_bool, "skip unreadable files, and list them", True)
    path_column: str | None = _declare(None, str, "the table's column of image paths")
    label_column: str | None = _declare(None, str, "the table's column of classes, or one-hot columns as A,B", True)
    patient_column: str | None = _declare(None, str, "the table's column of patient IDs", True)
    case_column: str | None = _declare(None, str, "the table's column of cases")
    split_column: str | None = _declare(None, str, "the table's column of train, val and test")
    fold_column: str | None = _declare(None, str, "the table's column of folds")
    cache_dir: str | None = _declare(None, parse_path, "the directory for downloads and decoded images")
    ignore_split: bool = _declare(False, parse_bool, "discard the data set's own split")
    image_size: tuple[int, int] = _declare((112, 112), validators.make_pair_parser("x", 2048), "PX or HxW", True)
    fit_aspect: bool = _declare(False, parse_bool, "give that area the training images' aspect ratio")
    crop: str = _declare("off", ("auto", "on", "off"), "crop black borders; auto if the training images have wide ones")

    @property
    def columns(self) -> dict[str, str]:
        """The heading that the user named for each column."""
        return {name: heading for name in TABLE_COLUMNS if (heading := getattr(self, f"{name}_column"))}


@dataclass(frozen=True)
class RunConfig:
    """The run as a whole."""

    out: str | None = _declare(None, parse_path, "the run directory; by default under runs/", True)
    preset: str = _declare(
        "fast", ("fast", "accurate", "paper"), "sized for a CPU, sized for a GPU, or as published", True
    )
    seed: int = _declare(0, parse_seed, "random seed of training; never changes the split", True)
    precision: str = _declare("auto", ("auto", "float32", "mixed_bfloat16", "mixed_float16"), "dtype policy")
    device: str = _declare("auto", ("auto", "cpu", "gpu"), "auto uses a GPU if one works; gpu fails otherwise", True)
    xla: bool = _declare(True, parse_bool, "on a GPU under TensorFlow, compile with XLA")
    select_by: str = _declare(
        "balanced_accuracy",
        ("balanced_accuracy", "accuracy", "auc", "worst_subclass"),
        "the validation metric that selects checkpoints",
    )
    score_iterations: bool = _declare(False, parse_bool, "record each iteration's test scores, for the papers' tables")


@dataclass(frozen=True)
class SplitConfig:
    """The division into training, validation and test images."""

    split: str = _declare("group", ("group", "image"), "keep patients and copies together, or not", True)
    split_seed: int = _declare(0, parse_seed, "random seed of the split and the sub-classes")
    folds: int | str = _declare(
        0, validators.parse_folds, "cross-validate on N folds, or on the table's: `table`", True
    )
    allow_missing_ids: bool = _declare(False, parse_bool, "train although the patient column has missing IDs")
    val_fraction: float = _declare(0.16, make_float_parser(1), "validation fraction; with folds, of the other folds")
    test_fraction: float = _declare(0.2, make_float_parser(1), "test fraction")
    training_subset: float = _declare(
        1.0, make_float_parser(1, allow_maximum=True), "fraction of the training split to train on, in whole groups"
    )


@dataclass(frozen=True)
class CurriculumConfig:
    """The method, its stages and its epochs."""

    method: str = _declare("oscillate", None, "the curriculum", True)
    k: int = _declare(5, make_int_parser(1, 100), "sub-classes of each class at the finest level", True)
    step: int = _declare(2, parse_count, "Δ, the levels moved at a time; by default 1 for asg and deg")
    iterations: int = _declare(3, make_int_parser(1, 10_000), "I, the sweeps between the end levels")
    final_share: float = _declare(0.5, parse_fraction, "minimum fraction of the epochs for a last stage on the classes")
    head_start: str = _declare(
        "inherit", ("inherit", "fresh"), "initialize each head from the previous one, or at random"
    )
    carry: str = _declare("last", ("last", "best"), "the epoch whose weights start the next stage")
    groups: tuple[tuple[str, ...], ...] | None = _declare(
        None, validators.parse_groups, "the easy task's groups of classes, as `a b,c`", True
    )
    schedule: Any = _declare("cosine", None, "the schedule of λ")
    length: int | None = _declare(None, parse_count, "L, the epoch from which λ is 0")
    balance: str = _declare(
        "none",
        ("none", "weights", "sampling", "subclasses"),
        "balance the classes by loss weights or resampling, or also resample their hard sub-classes",
        True,
    )
    epochs: int | None = _declare(None, parse_count, "epochs of each stage", True)
    total_epochs: int | None = _declare(None, parse_count, "epochs of all stages together", True)
    image_budget: int = _declare(26_000, parse_count, "images to train on, in up to 30 epochs, if no epochs are given")
    min_epochs: int = _declare(13, parse_count, "the fewest epochs that the image budget gives")


@dataclass(frozen=True)
class DecompositionConfig:
    """How the sub-classes are found."""

    features: str = _declare(
        "maps",
        ("maps", "autoencoder", "backbone"),
        "the embeddings that k-means clusters: an autoencoder's of feature maps or of pixels, or pooled features",
    )
    autoencoder_filters: tuple[int, int] = _declare(
        (128, 64), validators.make_pair_parser(","), "filters of the two encoder layers, as A,B"
    )
    autoencoder_epochs: int = _declare(4, parse_count, "epochs of the autoencoder")
    min_subclass_size: int = _declare(8, parse_count, "minimum number of training images in a sub-class")
    unlabelled: str | None = _declare(None, parse_path, "a directory of more images for the autoencoder to train on")


@dataclass(frozen=True)
class ModelConfig:
    """The backbone and the head."""

    net: Any = _declare("dinov2-small-8", None, "a built-in backbone, or a .keras file", True)
    weights: str = _declare(
        "imagenet",
        validators.parse_weights,
        "imagenet (the backbone's pretrained weights), none, a safetensors file or a Hugging Face name",
        True,
    )
    input_scale: str = _declare(
        "imagenet", ("imagenet", "raw", "unit", "symmetric"), "input normalization: ImageNet's, none, 0..1 or -1..1"
    )
    centre_features: bool = _declare(True, parse_bool, "subtract the initial mean feature vector before the head")
    flip_average: bool = _declare(
        True, parse_bool, "test-time augmentation with the mirror image, if training augments"
    )
    statistics: str = _declare("frozen", ("frozen", "batch"), "batch normalization's statistics during training")
    freeze_norms: bool = _declare(True, parse_bool, "with frozen statistics, also freeze their scales and shifts")
    frozen_blocks: int = _declare(3, make_int_parser(0), "number of early blocks that are not trained")

    @property
    def has_frozen_normalization(self) -> bool:
        """Whether batch normalization is not trained at all."""
        return self.freeze_norms and self.statistics == "frozen"


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimizer, its learning-rate schedule and the regularization."""

    batch_size: int = _declare(32, parse_count, "images in a step", True)
    optimizer: str = _declare("sgd", ("sgd", "adam", "adamw"), "the optimizer")
    learning_rate: float = _declare(0.03, parse_positive, "the backbone's learning rate", True)
    head_learning_rate: float = _declare(0.1, parse_positive, "the head's learning rate")
    layer_decay: float = _declare(
        1.0,
        make_float_parser(1, allow_maximum=True),
        "adamw: each block's learning rate over the next one's",
    )
    weight_decay: float = _declare(0.05, parse_nonnegative, "adamw's weight decay")
    momentum: float = _declare(0.9, parse_fraction, "SGD's momentum")
    rate_schedule: str = _declare(
        "cosine",
        ("cosine", "stepwise", "drop"),
        "learning-rate schedule: warm-up and cosine, a step decay that restarts with each stage, or one drop",
    )
    decay: float = _declare(0.85, make_float_parser(1, allow_maximum=True), "decay factor of stepwise and drop")
    decay_every: int = _declare(10, parse_count, "epochs between decays")
    l2: float = _declare(0.0, parse_nonnegative, "L2 penalty on the trained kernels")
    label_smoothing: float = _declare(0.1, parse_fraction, "label smoothing over the head's active outputs")
    clip_norm: float = _declare(2.0, parse_nonnegative, "maximum global gradient norm; 0 for none")
    clip_ratio: float = _declare(0.05, parse_nonnegative, "adaptive gradient clipping of the backbone under SGD")
    damped_directions: int = _declare(64, make_int_parser(0), "rank of each kernel's preconditioner under SGD")

    @property
    def preconditioner_rank(self) -> int:
        """The rank of the preconditioners, or 0 if there are none."""
        return self.damped_directions if self.optimizer == "sgd" else 0


@dataclass(frozen=True)
class AugmentationConfig:
    """Data augmentation and progressive resizing."""

    augment: bool = _declare(True, parse_bool, "augment the training images", True)
    augmentation: str = _declare(
        "upright", ("upright", "dihedral"), "a flip and an affine transform, or all flips and right angles", True
    )
    mirror: str = _declare("auto", ("auto", "on", "off"), "mirror images; auto unless that changes their class")
    warp_share: float = _declare(
        0.5, make_float_parser(1, allow_zero=True, allow_maximum=True), "fraction of images given an affine transform"
    )
    strong_augmentation: bool = _declare(False, parse_bool, "wider affine ranges, and changes of brightness and gamma")
    start_scale: float = _declare(
        1.0, make_float_parser(1, allow_maximum=True), "progressive resizing: the initial fraction of the image size"
    )

    @property
    def has_mirroring(self) -> bool:
        """Whether training may mirror images."""
        return self.augment and self.mirror != "off"


@dataclass(frozen=True)
class EvaluationConfig:
    """The operating point, and the subgroups that are scored."""

    positive_class: tuple[str, ...] | None = _declare(
        None, validators.parse_names, "the classes that count as a positive finding", True
    )
    target_sensitivity: float | None = _declare(
        None, make_float_parser(1), "choose the threshold that reaches this sensitivity on validation", True
    )
    target_specificity: float | None = _declare(
        None, make_float_parser(1), "choose the threshold that reaches this specificity on validation", True
    )
    subgroups: tuple[str, ...] | None = _declare(
        None, validators.parse_names, "columns of the label table, for scores by each of their values", True
    )


SECTIONS: dict[str, Any] = {
    "data": DataConfig,
    "run": RunConfig,
    "split": SplitConfig,
    "curriculum": CurriculumConfig,
    "decomposition": DecompositionConfig,
    "model": ModelConfig,
    "optimizer": OptimizerConfig,
    "augmentation": AugmentationConfig,
    "evaluation": EvaluationConfig,
}


def get_options(*sections: str) -> dict[str, Option]:
    """Returns the declarations of the settings in `sections`, by default in all."""
    return {each.name: each.metadata["option"] for name in sections or SECTIONS for each in fields(SECTIONS[name])}


@dataclass(frozen=True)
class Config:
    """A run's resolved settings, from `clogcd.presets.resolve_config`. A component receives only its own section.

    `sources` names the layer that set each setting.
    """

    data: DataConfig
    run: RunConfig
    split: SplitConfig
    curriculum: CurriculumConfig
    decomposition: DecompositionConfig
    model: ModelConfig
    optimizer: OptimizerConfig
    augmentation: AugmentationConfig
    evaluation: EvaluationConfig
    sources: Mapping[str, str] = field(compare=False)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], sources: Mapping[str, str]) -> Config:
        """Distributes the flat, parsed `settings` among the sections."""
        sections = {name: kind(**{key: settings[key] for key in get_options(name)}) for name, kind in SECTIONS.items()}
        return cls(**sections, sources=sources)

    @property
    def settings(self) -> dict[str, Any]:
        """All settings by keyword."""
        return {key: getattr(getattr(self, name), key) for name in SECTIONS for key in get_options(name)}

    def to_json(self) -> dict[str, Any]:
        """Returns the settings as JSON values. A model or a function is represented by its name."""
        return {name: convert_to_json(value) for name, value in self.settings.items()}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The settings that determine the result, with files and models represented by a hash of their content."""
        settings = {name: value for name, value in self.to_json().items() if name not in MACHINE_SETTINGS}
        net, weights = self.model.net, self.model.weights
        if not isinstance(net, str):
            hashes = [hashlib.sha256(weight.tobytes()).hexdigest() for weight in net.get_weights()]
            settings["net"] = hash_json([hashes, [type(layer).__name__ for layer in net.layers]])
        elif net.endswith(".keras"):
            settings["net"] = hash_file(Path(net))
        if weights not in ("imagenet", "none") and Path(weights).is_file():
            settings["weights"] = hash_file(Path(weights))
        if self.decomposition.unlabelled:
            settings["unlabelled"] = hash_directory(Path(self.decomposition.unlabelled))
        return settings


def convert_to_json(value: Any) -> Any:
    """Returns a setting's `value` as it is stored."""
    if isinstance(value, tuple | list):
        return [convert_to_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{getattr(value, '__name__', type(value).__name__)}>"

"""The interface of a curriculum method, and the registry of methods. Importing this does not load Keras."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from clogcd.config.schema import CurriculumConfig
from clogcd.curriculum.plan import Plan, Stage, count_epochs, distribute_epochs
from clogcd.curriculum.samplers import EpochSamples, ModelProbe, sample_randomly
from clogcd.curriculum.schedules import Schedule
from clogcd.curriculum.superclasses import match_superclasses
from clogcd.utils.errors import InputError, format_option
from clogcd.utils.registry import Registry

if TYPE_CHECKING:
    import keras

METHODS: Registry[type[CurriculumMethod]] = Registry("clogcd.curriculum.methods")


class OutputTransform(NamedTuple):
    """From logits to unnormalized class scores: `activation`, a sum over each class's outputs, then `offset`."""

    activation: str = "softmax"
    offset: float = 0.0

    def activate(self, logits: np.ndarray) -> np.ndarray:
        """Applies the activation in NumPy."""
        from scipy.special import softmax

        return np.logaddexp(0, logits) if self.activation == "softplus" else softmax(logits, axis=1)


class CurriculumMethod:
    """A way to train, with the baseline's behavior by default. A subclass overrides what differs.

    Args:
        config: The curriculum's settings.

    Attributes:
        name: The value of the `method` setting.
        defaults: The settings that this method changes.
        dropout_rate: The dropout before the head.
        has_random_subclasses: Whether random vectors are clustered in place of the images' embeddings.
    """

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {"step": 1}
    dropout_rate: ClassVar[float] = 0.0
    has_random_subclasses: ClassVar[bool] = False

    def __init__(self, config: CurriculumConfig) -> None:
        self.config = config

    @classmethod
    def get_defaults(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns the method's layer of settings, given the `settings` so far and the user's `overrides` among them."""
        return cls.defaults

    @property
    def stage_count(self) -> int:
        return sum(map(len, self.build_level_sequence()))

    @property
    def title(self) -> str:
        """The name, with the setting that tells its variants apart."""
        return self.name

    def validate_config(self) -> None:
        """Raises InputError if the settings do not suit this method."""

    def build_level_sequence(self) -> list[list[int]]:
        """Returns the levels of the opening stages, then those of each iteration."""
        return [[1]]

    def build_stages(self, epoch_count: int) -> tuple[Stage, ...]:
        """Distributes `epoch_count` epochs over the levels. Without iterations, only the last stage is selectable."""
        sequence = self.build_level_sequence()
        levels = [
            (level, iteration * (level == sweep[-1])) for iteration, sweep in enumerate(sequence) for level in sweep
        ]
        final_fraction = self.config.final_share if sequence[-1][-1] == 1 and not self.config.epochs else 0
        lengths = distribute_epochs(epoch_count, len(levels), final_fraction)
        return tuple(
            Stage(level, length, iteration, is_selectable=len(sequence) > 1 or index == len(levels) - 1)
            for index, ((level, iteration), length) in enumerate(zip(levels, lengths, strict=True))
        )

    def build_plan(self, classes: Sequence[str], training_image_count: int) -> Plan:
        """Returns the plan for a training set with these `classes` and this many images."""
        stages = self.build_stages(count_epochs(self.config, self.stage_count, training_image_count))
        return Plan(stages, len(classes), match_superclasses(self.config.groups, classes))

    def build_loss(self, plan: Plan) -> keras.losses.Loss:
        """Returns the loss on the head's logits and the integer labels of the current level."""
        import keras

        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, dtype="float32")

    def build_loss_schedule(self, plan: Plan) -> Schedule | None:
        """Returns the `easy_weight` of a `ScheduledLoss` as a function of the epoch, or None for another loss."""
        return None

    def sample_epoch(
        self, epoch: int, targets: np.ndarray, probe: ModelProbe, rng: np.random.Generator
    ) -> EpochSamples:
        """Returns the order and the weights of the training images.

        Args:
            epoch: The epoch, from 0.
            targets: The training images' `targets` for `sample_randomly`.
            probe: The current model.
            rng: The epoch's random generator, the only source of randomness that a resumed run repeats.
        """
        return sample_randomly(targets, self.config.balance, rng)

    def build_output(self) -> OutputTransform:
        """Returns how the logits become class probabilities."""
        return OutputTransform()

    def describe_method(self, plan: Plan) -> str:
        """Returns a sentence for a report's methods paragraph."""
        return "The network was fine-tuned on the classes without a curriculum."


class SubclassMethod(CurriculumMethod):
    """A method that trains on sub-classes."""

    def validate_config(self) -> None:
        if self.config.k < 2:
            method = format_option("method", self.name)
            raise InputError(f"{format_option('k')} must be at least 2 for {method}; got {self.config.k}.")


def register_method[T: type[CurriculumMethod]](method: T) -> T:
    """A class decorator that makes `method` available under its `name`."""
    METHODS.register(method.name, method)
    return method


def create_method(config: CurriculumConfig) -> CurriculumMethod:
    """Returns the method that `config` names."""
    return METHODS[config.method](config)

"""A training plan: the stages that one `fit` runs, and the arithmetic of their epochs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clogcd.config.schema import CurriculumConfig, OptimizerConfig
from clogcd.curriculum.schedules import Schedule
from clogcd.utils.errors import InputError, format_option

MAX_BUDGET_EPOCHS = 30
RESIZING_FRACTION = 0.5  # of the epochs; late in the cosine, the learning rate is too low to adapt to a new size
MIN_RESIZED_STRIDES = 2


@dataclass(frozen=True)
class Stage:
    """Consecutive epochs at one level.

    Attributes:
        level: The number of sub-classes of each class.
        epoch_count: Its length.
        iteration: The iteration that it ends, or 0 if it ends none.
        is_selectable: Whether the final model may come from it.
    """

    level: int
    epoch_count: int
    iteration: int = 0
    is_selectable: bool = True


@dataclass(frozen=True)
class Plan:
    """What a method trains. Sub-class j of class c is output `c * max_level + j` of the head.

    Attributes:
        stages: The stages, in order.
        class_count: The number of classes.
        superclasses: Each class's group in the easy task; empty if there is none.
        curriculum: The λ that the history shows, if the method has one.
        first_selectable_epoch: The first epoch from which the final model may come.
    """

    stages: tuple[Stage, ...]
    class_count: int
    superclasses: tuple[int, ...] = ()
    curriculum: Schedule | None = None
    first_selectable_epoch: int = 0

    @property
    def max_level(self) -> int:
        return max(stage.level for stage in self.stages)

    @property
    def epoch_count(self) -> int:
        return len(self.timeline)

    @property
    def output_classes(self) -> np.ndarray:
        """The class index of each output of the head."""
        return np.repeat(np.arange(self.class_count), self.max_level)

    @cached_property
    def timeline(self) -> list[tuple[int, int]]:
        """For each epoch of the run: the index of its stage, and its index within that stage."""
        return [(index, epoch) for index, stage in enumerate(self.stages) for epoch in range(stage.epoch_count)]

    def is_selectable(self, epoch: int) -> bool:
        """Whether the final model may come from `epoch`."""
        return epoch >= self.first_selectable_epoch and self.stages[self.timeline[epoch][0]].is_selectable


def build_sweep(start: int, end: int, step: int) -> list[int]:
    """Returns the levels from `start` to `end`, `step` apart. A shorter last step makes sure that `end` is visited.

    >>> build_sweep(5, 1, 3), build_sweep(1, 5, 2)
    ([5, 2, 1], [1, 3, 5])
    """
    return [*range(start, end, step if end > start else -step), end]


def count_epochs(config: CurriculumConfig, stage_count: int, training_image_count: int) -> int:
    """Returns the epochs of a whole run: from `config.epochs`, `config.total_epochs`, or else the image budget.

    Raises:
        InputError: If `config.total_epochs` is below `stage_count`.
    """
    if config.epochs:
        return config.epochs * stage_count
    if config.total_epochs and config.total_epochs < stage_count:
        raise InputError(
            f"{format_option('total_epochs')} must be at least the plan's {stage_count} stages; "
            f"got {config.total_epochs}."
        )
    budget_epochs = min(round(config.image_budget / training_image_count), MAX_BUDGET_EPOCHS)
    return config.total_epochs or max(stage_count, budget_epochs, config.min_epochs)


def distribute_epochs(epoch_count: int, stage_count: int, final_fraction: float) -> list[int]:
    """Returns each stage's epochs. The last gets `final_fraction`, as far as every other keeps one epoch.

    >>> distribute_epochs(13, 4, 0), distribute_epochs(13, 4, 0.5), distribute_epochs(5, 4, 0.5)
    ([3, 3, 3, 4], [2, 2, 2, 7], [1, 1, 1, 2])
    """
    last = max(math.ceil(final_fraction * epoch_count), math.ceil(epoch_count / stage_count))
    last = min(last, epoch_count - stage_count + 1)
    quotient, remainder = divmod(epoch_count - last, max(1, stage_count - 1))
    return [*(quotient + (remaining <= remainder) for remaining in range(stage_count - 1, 0, -1)), last]


def compute_learning_rate_multipliers(config: OptimizerConfig, plan: Plan) -> np.ndarray:
    """Returns the fraction of the full learning rate at the start and at the end of each epoch of `plan`."""
    if config.rate_schedule == "cosine":
        count = plan.epoch_count
        multipliers = [0.0, *((1 + math.cos(math.pi * epoch / count)) / 2 for epoch in range(count))]
        multipliers[-1] = 0.0 if count > 1 else 1.0
        return np.column_stack([multipliers[:-1], multipliers[1:]])
    decay_counts = np.array([epoch // config.decay_every for _, epoch in plan.timeline])
    constant = config.decay ** (decay_counts.clip(max=1) if config.rate_schedule == "drop" else decay_counts)
    return np.column_stack([constant, constant])


def compute_image_sizes(
    start_scale: float, full_size: tuple[int, ...], epoch_count: int, stride: int
) -> list[tuple[int, ...]]:
    """Returns each epoch's height and width under progressive resizing.

    Args:
        start_scale: The first epoch's fraction of `full_size`.
        full_size: The last epoch's height and width.
        epoch_count: The number of epochs.
        stride: The backbone's stride. The size grows by multiples of it, from at least two strides.

    >>> [height for height, _ in compute_image_sizes(0.6, (160, 160), 7, 32)]
    [96, 96, 128, 128, 160, 160, 160]
    """
    progress = np.arange(epoch_count) / max(1, round(RESIZING_FRACTION * epoch_count))
    progress[-1] = 1
    short_side = min(full_size)
    step_count = min(round(short_side * (1 - start_scale) / stride), short_side // stride - MIN_RESIZED_STRIDES)
    sides = short_side - stride * np.ceil(max(step_count, 0) * (1 - progress.clip(max=1)) - 1e-9)
    return [tuple(round(length * side / short_side) for length in full_size) for side in sides]

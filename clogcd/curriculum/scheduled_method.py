"""What the methods with a scheduled λ share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from clogcd.config.schema import convert_to_json
from clogcd.curriculum.method import CurriculumMethod
from clogcd.curriculum.plan import Plan
from clogcd.curriculum.schedules import make_schedule

if TYPE_CHECKING:
    import keras

CURRICULUM_FRACTION = 16 / 30  # L as a fraction of the epochs, as in the paper preset


class ScheduledMethod(CurriculumMethod):
    """A method whose `TaskSpaceLoss` moves between the head's outputs and groups of them."""

    def build_plan(self, classes: Sequence[str], training_image_count: int) -> Plan:
        plan = super().build_plan(classes, training_image_count)
        default_length = (
            None if callable(self.config.schedule) else max(1, round(CURRICULUM_FRACTION * plan.epoch_count))
        )
        plan = replace(plan, curriculum=make_schedule(self.config.schedule, self.config.length or default_length))
        compute_lambdas(plan)  # validates a user's function before training
        return plan

    def get_output_groups(self, plan: Plan) -> Sequence[int]:
        """Returns the group of each output of the head."""
        raise NotImplementedError

    def build_loss(self, plan: Plan) -> keras.losses.Loss:
        from clogcd.curriculum.losses import TaskSpaceLoss

        output_groups = np.array(self.get_output_groups(plan))
        groups = [np.flatnonzero(output_groups == group).tolist() for group in np.unique(output_groups)]
        return TaskSpaceLoss(groups, from_logits=True, dtype="float32")

    def describe_schedule(self, plan: Plan) -> str:
        """Returns the end of a sentence that names the schedule and its length."""
        length = sum(map(bool, compute_lambdas(plan)))
        return f"on the {convert_to_json(self.config.schedule)} schedule over {length} epoch{'s' * (length != 1)}"


def compute_lambdas(plan: Plan) -> list[float]:
    """Returns λ for each epoch of `plan`, or nothing if it has no curriculum."""
    return list(map(plan.curriculum, range(plan.epoch_count))) if plan.curriculum else []

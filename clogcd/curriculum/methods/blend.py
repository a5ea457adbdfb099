"""A scheduled blend of the sub-class loss and the class loss. It is in neither paper."""

from collections.abc import Sequence

from clogcd.curriculum.method import SubclassMethod, register_method
from clogcd.curriculum.plan import Plan
from clogcd.curriculum.scheduled_method import ScheduledMethod, compute_lambdas
from clogcd.curriculum.schedules import Schedule


@register_method
class Blend(SubclassMethod, ScheduledMethod):
    """The task-space loss on one head, with the classes as groups and the two weights exchanged."""

    name = "blend"

    def build_level_sequence(self) -> list[list[int]]:
        return [[self.config.k]]

    def get_output_groups(self, plan: Plan) -> Sequence[int]:
        return plan.output_classes.tolist()

    def build_loss_schedule(self, plan: Plan) -> Schedule:
        lambdas = compute_lambdas(plan)
        return lambda epoch: 1 - lambdas[epoch]

    def describe_method(self, plan: Plan) -> str:
        return (
            f"The loss moved from that of {self.config.k} sub-classes of each class to that of the classes, "
            f"{self.describe_schedule(plan)}."
        )

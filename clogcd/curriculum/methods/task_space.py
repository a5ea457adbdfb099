"""The curriculum in task space."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from clogcd.curriculum.method import register_method
from clogcd.curriculum.plan import Plan
from clogcd.curriculum.scheduled_method import ScheduledMethod, compute_lambdas
from clogcd.curriculum.schedules import Schedule
from clogcd.utils.errors import InputError, format_option

PAPER_EPOCHS, PAPER_LENGTH = 30, 16
PAPER_SETTINGS = {
    "net": "vgg16",
    "folds": 5,
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "head_learning_rate": 1e-4,
    "decay": 1.0,
    "l2": 0.0,
    "epochs": PAPER_EPOCHS,
}


@register_method
class TaskSpace(ScheduledMethod):
    """λ moves the loss from the easy task of the superclasses to the hard task of the classes."""

    name = "task-space"

    @classmethod
    def get_defaults(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        if settings["preset"] != "paper":
            return cls.defaults
        epoch_count = overrides.get("epochs") or overrides.get("total_epochs") or PAPER_EPOCHS
        # With other epochs, L takes the same fraction of them.
        return {**cls.defaults, **PAPER_SETTINGS, "length": PAPER_LENGTH if epoch_count == PAPER_EPOCHS else None}

    @property
    def title(self) -> str:
        return f"{self.name} {self.config.schedule}"

    def validate_config(self) -> None:
        if not self.config.groups:
            raise InputError(
                f"{format_option('method', self.name)} needs {format_option('groups')}, "
                f"such as {format_option('groups', 'benign;normal,malignant')}."
            )

    def build_plan(self, classes: Sequence[str], training_image_count: int) -> Plan:
        plan = super().build_plan(classes, training_image_count)
        lambdas = compute_lambdas(plan)
        if min(lambdas) == 1 and not callable(self.config.schedule):
            raise InputError(
                f"λ would be 1 in all {plan.epoch_count} epochs, so the classes within a group would never be trained. "
                f"Train for more epochs, or lower {format_option('length')}."
            )
        # Until λ falls below 1, the model cannot tell a group's classes apart.
        return replace(plan, first_selectable_epoch=next((epoch for epoch, each in enumerate(lambdas) if each < 1), 0))

    def get_output_groups(self, plan: Plan) -> Sequence[int]:
        return plan.superclasses

    def build_loss_schedule(self, plan: Plan) -> Schedule | None:
        return plan.curriculum

    def describe_method(self, plan: Plan) -> str:
        groups = " against ".join(" + ".join(group) for group in self.config.groups or ())
        return (
            f"Training followed a curriculum in task space: the loss moved from that of the groups {groups} to that of "
            f"the classes, {self.describe_schedule(plan)}."
        )

"""Controls for CLOG-CD, each without one of its parts. They are in neither paper."""

from collections.abc import Mapping
from typing import Any, ClassVar

from clogcd.curriculum.method import register_method
from clogcd.curriculum.methods.oscillate import Oscillation
from clogcd.curriculum.plan import Plan


@register_method
class HeadReset(Oscillation):
    """The stages of the oscillation, each with a new head, but all on the classes."""

    name = "head-reset"
    defaults: ClassVar[Mapping[str, Any]] = {"head_start": "fresh"}

    def build_level_sequence(self) -> list[list[int]]:
        return [[1] * len(sweep) for sweep in super().build_level_sequence()]

    def describe_method(self, plan: Plan) -> str:
        return f"The network was fine-tuned on the classes in {len(plan.stages)} stages, each with a new last layer."


@register_method
class RandomOscillation(Oscillation):
    """The oscillation, on sub-classes that do not depend on what the images show."""

    name = "oscillate-random"
    has_random_subclasses = True

    def describe_method(self, plan: Plan) -> str:
        return f"{super().describe_method(plan)} As a control, the sub-classes were random."

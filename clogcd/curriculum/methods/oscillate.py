"""CLOG-CD: Algorithm 1 of the paper."""

from collections.abc import Mapping
from typing import Any, ClassVar

from clogcd.curriculum.method import SubclassMethod, register_method
from clogcd.curriculum.plan import Plan, build_sweep


@register_method
class Oscillation(SubclassMethod):
    """The finest level, then sweeps that alternate in direction. A turning level is trained once."""

    name = "oscillate"
    defaults: ClassVar[Mapping[str, Any]] = {}

    @property
    def title(self) -> str:
        return f"{self.name} Δ={self.config.step}"

    def build_level_sequence(self) -> list[list[int]]:
        k, step = self.config.k, self.config.step
        sweeps = build_sweep(k, 1, step)[1:], build_sweep(1, k, step)[1:]
        return [[k], *(sweeps[iteration % 2] for iteration in range(self.config.iterations))]

    def describe_method(self, plan: Plan) -> str:
        return (
            f"Training followed CLOG-CD, oscillating between {self.config.k} sub-classes of each class and the classes "
            f"in steps of {self.config.step} for {self.config.iterations} iterations."
        )

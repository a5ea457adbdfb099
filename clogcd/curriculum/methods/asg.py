"""CLOG-CD in ascending order."""

from clogcd.curriculum.method import SubclassMethod, register_method
from clogcd.curriculum.plan import Plan, build_sweep


@register_method
class Ascending(SubclassMethod):
    """One sweep from the classes to the finest level."""

    name = "asg"

    def build_level_sequence(self) -> list[list[int]]:
        return [build_sweep(1, self.config.k, self.config.step)]

    def describe_method(self, plan: Plan) -> str:
        return f"Training followed CLOG-CD in ascending order, from the classes to {self.config.k} sub-classes of each."

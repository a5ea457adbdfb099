"""CLOG-CD in descending order."""

from clogcd.curriculum.method import SubclassMethod, register_method
from clogcd.curriculum.plan import Plan, build_sweep


@register_method
class Descending(SubclassMethod):
    """One sweep from the finest level to the classes."""

    name = "deg"

    def build_level_sequence(self) -> list[list[int]]:
        return [build_sweep(self.config.k, 1, self.config.step)]

    def describe_method(self, plan: Plan) -> str:
        k = self.config.k
        return f"Training followed CLOG-CD in descending order, from {k} sub-classes of each class to the classes."

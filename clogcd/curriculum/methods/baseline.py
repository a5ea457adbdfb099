"""Plain fine-tuning on the classes."""

from collections.abc import Mapping
from typing import Any

from clogcd.curriculum.method import CurriculumMethod, register_method
from clogcd.curriculum.methods.task_space import TaskSpace


@register_method
class Baseline(CurriculumMethod):
    """No curriculum. With groups, it is the task-space paper's baseline, and has that method's settings."""

    name = "baseline"

    @classmethod
    def get_defaults(cls, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        return TaskSpace.get_defaults(settings, overrides) if settings["groups"] else cls.defaults

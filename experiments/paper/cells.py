"""The cells of the papers' tables, and the settings that train each one."""

from dataclasses import dataclass
from typing import Any

from clogcd.config.stored_files import RunRecord
from clogcd.curriculum.schedules import SCHEDULES

CLOG_CD_DATASETS = ("cxr", "brain", "knee", "crc")
TASK_SPACE_DATASETS = ("ffdm", "mias")
PAPER_BACKBONES = ("resnet50", "densenet121")
OSCILLATIONS = ("step1", "step2", "step4")
STRATEGIES = ("baseline", "asg", "deg", *OSCILLATIONS)


@dataclass(frozen=True)
class Cell:
    """One configuration for which a table reports scores.

    Attributes:
        dataset: The name of the data set.
        net: The name of a built-in backbone, or the path or hash of a user's.
        strategy: A method, `step<Δ>` for an oscillation, or a schedule of the task-space curriculum.
        augment: Whether the training images are augmented.
    """

    dataset: str
    net: str
    strategy: str
    augment: bool

    @classmethod
    def from_record(cls, record: RunRecord) -> Cell:
        """Returns the cell to which `record` belongs."""
        settings = record["settings"]
        strategies = {"oscillate": f"step{settings['step']}", "task-space": settings["schedule"]}
        strategy = strategies.get(settings["method"], settings["method"])
        return cls(record["data"]["name"] or "", settings["net"], strategy, settings["augment"])

    @property
    def title(self) -> str:
        """The strategy's name in the papers."""
        if self.strategy.startswith("step") and (step := self.strategy.removeprefix("step")):
            return f"Δ={step}"
        return self.strategy.upper() if self.strategy in ("asg", "deg", "dclu") else self.strategy

    def get_settings(self) -> dict[str, Any]:
        """Returns the keywords of `clogcd.train` that train this cell."""
        settings = {"dataset": self.dataset, "net": self.net, "augment": self.augment, "method": self.strategy}
        if self.strategy in OSCILLATIONS:
            step = int(self.strategy.removeprefix("step"))
            settings |= {"method": "oscillate", "step": step, "score_iterations": True}
        elif self.strategy in SCHEDULES:
            settings |= {"method": "task-space", "schedule": self.strategy}
        return settings | ({"folds": 5} if self.dataset in TASK_SPACE_DATASETS else {})


def list_cells(table_name: str, net: str | None = None) -> list[Cell]:
    """Returns the cells of the table `table_name`, in row order. A `net` replaces the table's own backbones."""
    nets = [net] if net else PAPER_BACKBONES
    if table_name in ("2", "3"):
        return [
            Cell(dataset, nets[0 if table_name == "2" else -1], strategy, augment)
            for dataset in CLOG_CD_DATASETS
            for augment in (True, False)
            for strategy in STRATEGIES
        ]
    if table_name == "4":
        variants = [(backbone, strategy) for backbone in nets for strategy in OSCILLATIONS]
        return [Cell(dataset, *variant, augment=True) for dataset in CLOG_CD_DATASETS for variant in variants]
    if table_name == "5":
        variants = [(nets[0], "dclu"), (nets[0], "prior-uncertainty"), *((backbone, "step1") for backbone in nets)]
        return [Cell(dataset, *variant, augment=False) for dataset in CLOG_CD_DATASETS for variant in variants]
    if table_name == "task-space":
        variants = [(net or "vgg16", strategy) for strategy in ("baseline", *SCHEDULES)]
        return [Cell(dataset, *variant, augment=True) for dataset in TASK_SPACE_DATASETS for variant in variants]
    return []

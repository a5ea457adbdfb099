"""A study is a list of ordinary run directories. The runner trains those that are not finished."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from clogcd.config.schema import Config, convert_to_json
from clogcd.curriculum.method import create_method
from clogcd.curriculum.plan import count_epochs
from clogcd.data.dataset import Dataset, load_dataset
from clogcd.data.leakage import check_grouping
from clogcd.data.manifests import DATASET_NAMES
from clogcd.models.registry import BACKBONES
from clogcd.presets.resolution import get_overrides, resolve_config
from clogcd.reporting.tables import Table
from clogcd.studies.launchers import launch_locally, launch_on_ray
from clogcd.studies.records import check_record_outputs, write_record
from clogcd.utils.progress import logger
from clogcd.workflows import run_directory
from clogcd.workflows.run_files import read_metrics
from clogcd.workflows.split_files import draw_splits

PATH_SETTINGS = ("dataset", "data_dir", "cache_dir", "net", "weights")


@dataclass(frozen=True)
class ExecutionOptions:
    """How and where a study's runs are trained.

    Attributes:
        dry_run: Whether only to list them.
        shard: This process's index from 0, and the number of shards.
        ray_address: The Ray cluster to use, if any.
        record_directory: Where each finished run's record is written, if anywhere.
    """

    dry_run: bool = False
    shard: tuple[int, int] = (0, 1)
    ray_address: str | None = None
    record_directory: str | None = None


@dataclass
class StudyOutcome:
    """What a study prints. `failures` gives the error of each failed run, by its directory's name."""

    tables: list[Table]
    message: str
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One run with the settings `config`, in the study directory `parent`."""

    config: Config
    parent: Path

    @cached_property
    def directory(self) -> Path:
        return run_directory.find_run_directory(self.parent, self.config)

    def get_worker_settings(self) -> dict[str, Any]:
        """Returns the keywords that another process, perhaps in another working directory, passes to `train`."""
        settings = {name: convert_to_json(value) for name, value in get_overrides(self.config).items()}
        weights = self.config.model.weights
        is_file = self.config.identity["weights"] != weights
        names = {"dataset": DATASET_NAMES, "net": BACKBONES, "weights": () if is_file else (weights,)}
        for name in PATH_SETTINGS:
            if name in settings and settings[name] not in names.get(name, ()):
                settings[name] = str(Path(settings[name]).absolute())
        return settings | {"out": str(self.directory.resolve())}


def resolve_equal_budgets(settings: list[dict[str, Any]], longest: Config, dataset: Dataset | None) -> list[Config]:
    """Resolves runs that all get the same epochs, and so the same steps and validation checks.

    Args:
        settings: Each run's keywords.
        longest: The run with the most stages, whose epochs all get. Under the paper preset each keeps its own.
        dataset: The data, on which the image budget depends. None will do for a listing.
    """
    curriculum = longest.curriculum
    is_paper_budget = longest.run.preset == "paper" and not curriculum.total_epochs
    if is_paper_budget or (dataset is None and not (curriculum.epochs or curriculum.total_epochs)):
        return [resolve_config(**each) for each in settings]
    training_image_count = int((draw_splits(dataset, longest.split)[0] == "train").sum()) if dataset else 1
    return [resolve_config(**each | get_budget_settings(longest, training_image_count)) for each in settings]


def get_budget_settings(longest: Config, training_image_count: int) -> dict[str, Any]:
    """Returns the settings that give any method the epochs of `longest` on this many training images.

    Under `epochs`, the stages stay equally long.
    """
    curriculum = longest.curriculum
    epoch_count = count_epochs(curriculum, create_method(curriculum).stage_count, training_image_count)
    return {"epochs": None, "total_epochs": epoch_count} | ({"final_share": 0.0} if curriculum.epochs else {})


def list_jobs(jobs: list[Job], execution: ExecutionOptions) -> StudyOutcome:
    """Returns a table of the `jobs` in the shard of `execution`."""
    index, count = execution.shard
    rows = []
    for job in jobs[index::count]:
        config, method = job.config, create_method(job.config.curriculum)
        epochs = config.curriculum.total_epochs or (config.curriculum.epochs or 0) * method.stage_count
        cells = (
            config.data.dataset,
            config.model.net,
            method.title,
            "yes" if config.augmentation.augment else "no",
            config.run.seed,
            config.split.folds or 1,
            method.stage_count,
            epochs or "by the data's size",
            "finished" if run_directory.is_finished(job.directory) else "to do",
        )
        rows.append(list(map(str, cells)))
    header = ["Data", "Network", "Method", "Augmented", "Seed", "Folds", "Stages", "Epochs", "State"]
    return StudyOutcome([Table("Plan", header, rows)], f"{len(rows)} runs" + (f" of {len(jobs)}" if count > 1 else ""))


def run_study(jobs: list[Job], execution: ExecutionOptions) -> dict[str, str]:
    """Trains the unfinished `jobs` in the shard of `execution`. Returns each failed run's error, by its name."""
    index, count = execution.shard
    for _, dataset_jobs in groupby(jobs, lambda job: job.config.data.dataset):
        _validate_jobs(list(dataset_jobs))
    parent = jobs[0].parent
    pending = [job for job in jobs[index::count] if not run_directory.is_finished(job.directory)]
    if execution.record_directory:
        check_record_outputs([job.directory for job in pending], Path(execution.record_directory))
    logger.info("%d runs, %d to do here. Their logs are in %s", len(jobs), len(pending), parent / "logs")
    tasks = [(job.get_worker_settings(), (parent / "logs" / f"{job.directory.name}.log").resolve()) for job in pending]
    results = launch_on_ray(tasks, execution.ray_address) if execution.ray_address else launch_locally(tasks)
    _write_records([job.directory for job in jobs], execution)
    failures = {}
    for number, (name, error) in enumerate(results, 1):
        logger.info("[%d/%d] %s %s", number, len(tasks), name, "failed" if error else "finished")
        if error:
            failures[name] = error
        _write_records([parent / name], execution)
    return failures


def _write_records(directories: list[Path], execution: ExecutionOptions) -> None:
    if execution.record_directory:
        for directory in filter(run_directory.is_finished, directories):
            write_record(directory, Path(execution.record_directory))


def _validate_jobs(jobs: list[Job]) -> None:
    """Invalid settings, changed data or a damaged run stop a study before it starts. Also fills the pixel cache."""
    run_directory.check_outside_dataset(jobs[0].directory, jobs[0].config)
    dataset = load_dataset(jobs[0].config.data)
    check_grouping(dataset, jobs[0].config.split)
    for job in jobs:
        create_method(job.config.curriculum).build_plan(dataset.classes, len(dataset.rows))
        run_directory.check_same_run(job.directory, run_directory.describe_run(job.config, dataset))
        if run_directory.is_finished(job.directory):
            read_metrics(job.directory, run_directory.read_description(job.directory))

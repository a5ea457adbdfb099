"""Whether a run that a callback stopped early is the result of the current call."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clogcd.utils.errors import InputError, format_option
from clogcd.workflows.run_directory import is_finished, read_description
from clogcd.workflows.run_files import read_metrics

STOPPING_ARGUMENTS = ("monitor", "mode", "min_delta", "patience", "baseline", "start_from_epoch")


def describe_callbacks(callbacks: Iterable[Any]) -> list[dict[str, str]]:
    """Returns the class of each of `callbacks`, and the arguments that determine when it stops training."""
    return [
        {"class": type(callback).__name__}
        | {name: _format_argument(name, value) for name, value in vars(callback).items() if name in STOPPING_ARGUMENTS}
        for callback in callbacks
    ]


def _format_argument(name: str, value: Any) -> str:
    return str(abs(value) if name == "min_delta" else value)  # Keras negates it during `fit`


def check_early_stops(directory: Path, epoch_count: int, callbacks: list[dict[str, str]]) -> None:
    """Raises InputError if other `callbacks` stopped the run in `directory`, or a fold, before `epoch_count` epochs."""
    for run in filter(is_finished, (directory, *directory.glob("fold-*"))):
        description = read_description(run)
        trained_count = read_metrics(run, description)["epochs"]
        stored = description.get("callbacks", callbacks)  # format 1 does not record them
        if trained_count < epoch_count and (stored != callbacks or not callbacks):
            raise InputError(
                f"{run} holds a run that a callback stopped after {trained_count} of {epoch_count} epochs. Pass the "
                f"same callbacks or open it with clogcd.Run; to train again, pass another {format_option('out')}."
            )

"""Progress as log records, so that library code prints nothing."""

import logging
from datetime import timedelta
from typing import NamedTuple

logger = logging.getLogger("clogcd")


class Progress(NamedTuple):
    """The `progress` attribute of a log record."""

    task: str
    completed: float
    total: float
    note: str


def report_progress(task: str, completed: float, total: float, note: str = "") -> None:
    """Logs, at debug level, that `completed` of the `total` units of `task` are done."""
    logger.debug("%s: %s of %s", task, completed, total, extra={"progress": Progress(task, completed, total, note)})


def format_duration(seconds: float) -> str:
    """Returns `seconds` as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))

"""Shows log records and progress: as bars on a terminal, and as plain lines in a log file."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console

from clogcd.utils.progress import Progress, format_duration, logger

LINE_INTERVAL_SECONDS = 30


def create_console(stderr: bool = False) -> Console:
    """Returns a console that never interprets users' text as markup. It writes to standard error if `stderr`."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self.bar: rich_progress.Progress | None = None
        self.last_line_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress is None:
            self.console.print(record.getMessage(), soft_wrap=True)
            return
        if self.bar is None or self.bar.tasks[0].description != progress.task:
            self.stop_bar()
            self.bar, self.last_line_time = self._start_bar(progress), time.monotonic()
        (task,) = self.bar.tasks
        self.bar.update(task.id, completed=progress.completed, note=progress.note)
        is_due = time.monotonic() - self.last_line_time > LINE_INTERVAL_SECONDS
        if is_due and self.bar.disable and progress.task != "Training":  # training logs a line for each epoch
            remaining = f", {format_duration(task.time_remaining)} left" if task.time_remaining else ""
            self.console.print(f"{progress.task}: {task.percentage:.0f}%{remaining}")
            self.last_line_time = time.monotonic()
        if task.finished:
            self.stop_bar()

    def stop_bar(self) -> None:
        if self.bar and not self.bar.disable:
            self.bar.stop()
        self.bar = None

    def _start_bar(self, progress: Progress) -> rich_progress.Progress:
        bar = rich_progress.Progress(
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(24),
            rich_progress.TaskProgressColumn(),
            rich_progress.TimeRemainingColumn(),
            rich_progress.TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=300,
            disable=not self.console.is_terminal,
        )
        bar.add_task(progress.task, total=progress.total, completed=int(progress.completed), note="")
        bar.start()
        return bar


@contextmanager
def show_progress(stderr: bool = False) -> Iterator[None]:
    """Shows the `clogcd` logger's records within the block, on standard error if `stderr`."""
    if any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        yield
        return
    handler, level, propagate = _ConsoleHandler(create_console(stderr)), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        handler.stop_bar()
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate

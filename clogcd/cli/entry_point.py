"""Runs a command. Exit codes: 0 done, 2 invalid input, 130 interrupted, 1 a bug or a failed run of a study."""

import io
import sys
from collections.abc import Callable, Sequence

from clogcd.cli.commands import COMMANDS
from clogcd.cli.parser import build_parser
from clogcd.utils.console import show_progress
from clogcd.utils.errors import InputError, use_command_line_syntax
from clogcd.utils.runtime import disable_heap_trimming


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line `argv`, by default the process's, and returns its exit code."""
    configure_process()
    arguments = build_parser().parse_args(argv)
    prints_data = arguments.command == "predict" or getattr(arguments, "json", False)
    return run_command(lambda: COMMANDS[arguments.command](arguments), progress_to_stderr=prints_data)


def configure_process() -> None:
    """Sets up the allocator and the standard output of a process that clogcd owns."""
    disable_heap_trimming()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's encoding may lack Δ, or a name's script
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def run_command(command: Callable[[], int | None], progress_to_stderr: bool = False) -> int:
    """Calls `command` with its progress shown, and returns its exit code. An input error becomes one message."""
    try:
        with use_command_line_syntax(), show_progress(progress_to_stderr):
            return command() or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the last finished epoch.", file=sys.stderr)
        return 130

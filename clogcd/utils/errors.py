"""The error that users see without a traceback, and helpers for its messages."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

MAX_LISTED_FAULTS = 10
MAX_LISTED_CAUSES = 10
_is_command_line = ContextVar("is_command_line", default=False)


class InputError(ValueError):
    """An error that the user can correct: in a setting, a file, or the state of a run directory."""


class Fault(NamedTuple):
    """An error in one row or file: its `location`, the `cause` that others may share, and its own `detail`."""

    location: str
    cause: str
    detail: str = ""


@contextmanager
def use_command_line_syntax() -> Iterator[None]:
    """Makes `format_option` write command-line flags within the block."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def format_option(name: str, value: object = None) -> str:
    """Spells a setting as the caller passes it: as a keyword in Python, and as a flag on the command line.

    Args:
        name: The setting's keyword.
        value: Its value, or None to name the setting alone.

    >>> format_option("skip_unreadable", True), format_option("split", "image")
    ('skip_unreadable=True', "split='image'")
    >>> with use_command_line_syntax():
    ...     format_option("infer_groups", False), format_option("split", "image")
    ('--no-infer-groups', '--split image')
    """
    if not _is_command_line.get():
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {shlex.quote(str(value))}"


def format_names(names: Iterable[object]) -> str:
    """Returns `names` in quotes, separated by commas."""
    return ", ".join(repr(str(name)) for name in names)


def format_bullets(lines: Iterable[str]) -> str:
    """Returns `lines` as an indented list that starts on a new line."""
    return "".join(f"\n  - {line}" for line in lines)


def format_faults(faults: Iterable[Fault], separator: str = " ") -> str:
    """Returns a capped list of `faults` by cause, in which `separator` follows each location.

    >>> print(format_faults(Fault(f"row {number}", "has an empty label") for number in range(2, 90)))
    ... # doctest: +ELLIPSIS
    <BLANKLINE>
      - row 2 has an empty label
    ...
      - row 11 has an empty label
      - and 78 more with this cause, 88 in all
    """
    by_cause = defaultdict(list)
    for fault in faults:
        by_cause[fault.cause].append(fault)
    groups = sorted(by_cause.values(), key=len, reverse=True)
    lines = []
    for group in groups[:MAX_LISTED_CAUSES]:
        for location, cause, detail in group[:MAX_LISTED_FAULTS]:
            lines.append(f"{location}{separator}{cause}" + (f" ({detail})" if detail else ""))
        if len(group) > MAX_LISTED_FAULTS:
            lines.append(f"and {len(group) - MAX_LISTED_FAULTS} more with this cause, {len(group)} in all")
    if remainder := sum(map(len, groups[MAX_LISTED_CAUSES:])):
        lines.append(f"and {remainder} more with other causes")
    return format_bullets(lines)

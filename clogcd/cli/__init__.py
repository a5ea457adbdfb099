"""The `clogcd` command: the only code that prints results or exits."""

from clogcd.cli.entry_point import main

__all__ = ["main"]

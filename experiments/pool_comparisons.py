"""Pools the comparisons that `clogcd compare --folds N --keep-records DIRECTORY` has made on several data sets."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from paper.results_page import update_page
from pooling.tables import build_pooled_table, load_comparisons

from clogcd.cli.commands import print_study_outcome
from clogcd.cli.entry_point import run_command
from clogcd.studies.runner import StudyOutcome

METRICS = ("accuracy", "balanced_accuracy")


def print_pooled_tables(directory: Path, page: Path | None) -> int:
    """Prints the tables of the records in `directory`, rewrites them in any `page`, and returns the exit code."""
    comparisons = load_comparisons(directory)
    tables = {f"{directory.resolve().name}-{metric}": build_pooled_table(comparisons, metric) for metric in METRICS}
    if page:
        update_page(page, tables)
    return print_study_outcome(
        StudyOutcome(list(tables.values()), "No interval is corrected for multiple comparisons.")
    )


def main(argv: Sequence[str]) -> int:
    """Runs the command line `argv`, and returns its exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory of records and predictions")
    parser.add_argument("--page", type=Path, metavar="FILE.md", help="also rewrite its tables DIRECTORY-METRIC")
    arguments = parser.parse_args(argv)
    return run_command(lambda: print_pooled_tables(arguments.directory, arguments.page))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Each command: calls its workflow, and prints the result. Heavy modules are imported when a command needs them."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clogcd.cli.parser import extract_settings, parse_execution_options
from clogcd.config.validators import ChoiceParser, parse_setting
from clogcd.data.manifests import DATASET_NAMES, load_manifest
from clogcd.models.registry import BACKBONES
from clogcd.presets import resolve_config
from clogcd.utils.console import create_console
from clogcd.utils.errors import InputError, format_names
from clogcd.utils.io import format_csv, get_cache_directory, read_csv, write_csv
from clogcd.utils.outputs import OutputDirectory, check_new_file
from clogcd.utils.progress import logger

if TYPE_CHECKING:
    from clogcd.studies.runner import StudyOutcome
    from clogcd.workflows.run import Run

MAX_LISTED_NAMES = 10


def print_study_outcome(outcome: StudyOutcome) -> int:
    """Prints `outcome`, and returns the exit code."""
    _print_tables(*outcome.tables)
    print(f"\n{outcome.message}")
    for name, error in outcome.failures.items():
        print(f"error: the run {name} failed: {error}", file=sys.stderr)
    return 1 if outcome.failures else 0


def _print_tables(*tables: object) -> None:
    for table in tables:
        create_console().print(table)


def _run_train(arguments: Namespace) -> None:
    from clogcd.reporting.headline import format_headline
    from clogcd.reporting.label_issues import describe_label_issues
    from clogcd.reporting.summaries import list_terminal_tables
    from clogcd.workflows.train import train

    if run := train(dry_run=arguments.dry_run, **extract_settings(arguments)):
        _print_tables(*list_terminal_tables(run.metrics))
        print("", *filter(None, (run.config["notes"]["split"], describe_label_issues(run.path))), sep="\n")
        print(f"\n{format_headline(run.metrics)}\n\nReport: {run.path / 'report.html'}\nRun directory: {run.path}")


def _open_run(arguments: Namespace) -> Run:
    from clogcd.workflows.run import Run

    return Run(arguments.run, vars(arguments).pop("device", "auto"))


def _run_predict(arguments: Namespace) -> None:
    run, out = _open_run(arguments), Path(arguments.out) if arguments.out else None
    settings = {name: value for name, value in extract_settings(arguments).items() if name != "out"}
    unrecorded_columns = _read_unrecorded_columns(out, run, arguments.paths, settings) if out else []
    if out and not unrecorded_columns:
        OutputDirectory(out.parent, "predict").check_replaceable([out.name])
    heatmap_directory = arguments.explain_dir
    if arguments.explain and not heatmap_directory:
        heatmap_directory = out.with_name(f"{out.stem}-gradcam") if out else Path("gradcam")
    table = run.predict(arguments.paths, heatmap_directory, **settings)
    if run.decision_rule.threshold is not None or any(run.decision_rule.shift):
        logger.info("%s", run.decision_rule.describe())
    if out:
        output = OutputDirectory(out.parent, "predict")
        if unrecorded_columns and out.read_bytes() == format_csv(table.filter(unrecorded_columns)).encode():
            output.record_checksums({out.name: out})  # the new table has all its cells
        with output.stage_files() as directory:
            write_csv(directory / out.name, table)
        logger.info("Wrote %d predictions to %s", len(table), out)
    else:
        sys.stdout.write(format_csv(table))
    if heatmap_directory:
        logger.info("Grad-CAM images, numbered by row: %s", heatmap_directory)
    if unreadable := table.attrs["unreadable"]:
        raise InputError(f"{len(unreadable)} files, listed above, could not be read. The others were predicted.")


def _read_unrecorded_columns(file: Path, run: Run, paths: list[str], settings: dict[str, Any]) -> list[str]:
    """Returns the columns of `file` if it has no checksum, as from format 1, but this prediction's classes and images.

    Only the prediction itself can show whether such a file was edited, so it is compared afterwards.
    """
    from clogcd.metrics.decision_rule import get_probability_columns
    from clogcd.workflows.input_files import find_input_files

    if not file.is_file() or OutputDirectory(file.parent, "predict").read_checksums([file.name])[file.name]:
        return []
    try:
        table = read_csv(file)
    except ValueError:
        return []
    leading_columns = ["path", "predicted", *get_probability_columns(run.classes)]
    if list(table)[: len(leading_columns)] != leading_columns:
        return []
    return list(table) if list(table.path) == [each.name for each in find_input_files(paths, settings)] else []


def _run_evaluate(arguments: Namespace) -> None:
    from clogcd.reporting.headline import format_headline
    from clogcd.reporting.summaries import list_terminal_tables
    from clogcd.workflows.prediction import describe_out_of_distribution

    scores = _open_run(arguments).evaluate(**extract_settings(arguments))
    if arguments.json:
        print(json.dumps(scores, indent=1))
        return
    _print_tables(*list_terminal_tables(scores, "External scores"))
    print(f"\n{format_headline(scores)}\n")
    for kind, seen in scores["seen_in_training"].items():
        if seen is None:
            if "not_checked" not in scores:
                print("Patients were not checked against the run's: one of the two data sets has no patient IDs.")
            continue
        names = format_names(seen[:MAX_LISTED_NAMES]) + ", …" * (len(seen) > MAX_LISTED_NAMES)
        warning = f": {names}. They inflate the model's scores" if seen else ""
        print(f"{len(seen)} {kind} were in the run's training or validation data{warning}.")
    if "not_checked" in scores:
        print(scores["not_checked"])
    if scores["out_of_distribution"] is not None:
        print(describe_out_of_distribution(scores["out_of_distribution"], scores["test"]["images"]))
    for path, reason in scores["unreadable"].items():
        print(f"Left out {path}: {reason}")


def _run_audit(arguments: Namespace) -> None:
    from clogcd.data.audit import audit_dataset, write_template
    from clogcd.data.dataset import load_dataset
    from clogcd.reporting.summaries import build_audit_tables

    if arguments.contact_sheet:
        check_new_file(Path(arguments.contact_sheet), "contact_sheet", [".html", ".htm"])
    if arguments.template:
        check_new_file(Path(arguments.template), "template", [".csv"])
    config = resolve_config(**extract_settings(arguments), skip_unreadable=True)
    dataset = load_dataset(config.data, labeled=not arguments.template)
    findings = audit_dataset(dataset)
    if arguments.json:
        print(json.dumps(findings, indent=1))
    else:
        _print_tables(*build_audit_tables(findings))
    if arguments.contact_sheet:
        from clogcd.reporting.contact_sheet import write_contact_sheet

        write_contact_sheet(dataset, Path(arguments.contact_sheet))
        logger.info("\nWrote the contact sheet %s.", arguments.contact_sheet)
    if arguments.template:
        write_template(dataset, Path(arguments.template))
        logger.info("\nWrote %s. Fill in its label and patient columns, then pass it as --dataset.", arguments.template)


def _run_export(arguments: Namespace) -> None:
    print(_open_run(arguments).export(arguments.format, arguments.out))


def _run_fetch(arguments: Namespace) -> None:
    from clogcd.data.index.named_sets import locate_named_set

    if not arguments.dataset and not arguments.net:
        raise InputError("Pass --dataset, --net or both.")
    dataset = arguments.dataset and parse_setting("dataset", ChoiceParser(DATASET_NAMES), arguments.dataset)
    nets = [parse_setting("net", ChoiceParser(BACKBONES), net) for net in arguments.net]
    for net in nets or [resolve_config(dataset=dataset).model.net]:
        print(f"{net}: {BACKBONES[net].fetch_weights()}")
    if dataset:
        print(f"{dataset}: {locate_named_set(load_manifest(dataset), get_cache_directory(arguments.cache_dir))}")


def _run_compare(arguments: Namespace) -> int:
    from clogcd.studies.compare import compare_methods

    methods = [name for item in arguments.methods for name in item.split(",") if name]
    balances = [name for item in arguments.balances for name in item.split(",")]
    execution, settings = parse_execution_options(arguments), extract_settings(arguments)
    outcome = compare_methods(methods, balances, arguments.seeds, arguments.metric, execution, settings)
    return print_study_outcome(outcome)


COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "train": _run_train,
    "predict": _run_predict,
    "evaluate": _run_evaluate,
    "audit": _run_audit,
    "compare": _run_compare,
    "export": _run_export,
    "fetch": _run_fetch,
}

"""The command line's options, generated from the settings' schema."""

import argparse
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from clogcd.config.schema import SECTIONS, Option, get_options
from clogcd.config.validators import parse_bool, parse_groups, parse_names
from clogcd.curriculum.method import METHODS
from clogcd.curriculum.schedules import SCHEDULES
from clogcd.models.registry import BACKBONES
from clogcd.utils.errors import InputError
from clogcd.utils.version import __version__

if TYPE_CHECKING:
    from clogcd.studies.runner import ExecutionOptions

TRAINING_DATA_SETTINGS = ("fit_aspect", "crop", "ignore_split", "image_size")
REGISTRIES: dict[str, Collection[str]] = {"method": METHODS, "net": BACKBONES, "schedule": SCHEDULES}


class _HelpAllAction(argparse.Action):
    """Prints the help with the texts of the options that `--help` hides."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        for action, help_text in self.const:
            action.help = help_text
        parser.print_help()
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the `clogcd` command."""
    description = "Curriculum learning for small, imbalanced sets of medical images."
    parser = argparse.ArgumentParser(prog="clogcd", description=description, suggest_on_error=True)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, help_text: str, usage: str) -> argparse.ArgumentParser:
        usage = f"%(prog)s {usage} [options]"
        command = commands.add_parser(name, help=help_text, description=help_text, usage=usage, allow_abbrev=False)
        if " RUN " in usage:
            command.add_argument("run", metavar="RUN", help="a finished run directory")
            add_settings(command, ["run"], excluded=[name for name in get_options("run") if name != "device"])
        return command

    train = add_command("train", "Train a model and write its report. The same command resumes.", "--dataset DATASET")
    train.add_argument("--dry-run", action="store_true", help="print the plan and stop")
    add_settings(train, SECTIONS)

    predict = add_command("predict", "Predict the class of images.", "RUN PATH [PATH ...]")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="files, directories or tables")
    predict.add_argument("--out", metavar="FILE.csv", help="the output file; by default the standard output")
    predict.add_argument("--explain", action="store_true", help="also write Grad-CAM images, beside --out")
    predict.add_argument("--explain-dir", metavar="DIRECTORY", help="write them to this directory instead")
    other_settings = [name for name in get_options("data") if name != "data_dir" and not name.endswith("_column")]
    add_settings(predict, ["data"], excluded=other_settings)

    evaluate = add_command("evaluate", "Score a run on an external labeled data set.", "RUN --dataset DATASET")
    evaluate.add_argument("--out", metavar="DIRECTORY", help="write metrics.json and the prediction tables here")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_settings(evaluate, ["data"], excluded=TRAINING_DATA_SETTINGS)
    add_settings(evaluate, ["evaluation"], excluded=[name for name in get_options("evaluation") if name != "subgroups"])

    audit = add_command(
        "audit", "Check a data set for unreadable files, copies, leaks and shortcuts.", "--dataset DATASET"
    )
    audit.add_argument("--json", action="store_true", help="print every finding as JSON")
    audit.add_argument("--template", metavar="FILE.csv", help="write a label table to fill in")
    audit.add_argument("--contact-sheet", metavar="FILE.html", help="write a page that shows each group of copies")
    add_settings(audit, ["data"], excluded=[*TRAINING_DATA_SETTINGS, "skip_unreadable"])

    compare = add_command(
        "compare", "Compare methods with the baseline, on the same splits and budget.", "--dataset DATASET"
    )
    compare.add_argument(
        "--methods", nargs="+", default=["baseline", "oscillate"], metavar="METHOD", help=", ".join(METHODS)
    )
    balance = get_options()["balance"]
    compare.add_argument(
        "--balance",
        dest="balances",  # `extract_settings` would take `balance` for one run's setting
        nargs="+",
        default=[balance.default],
        metavar=_get_argument_keywords("balance", balance)["metavar"],
        help="train each method with each of these; the baseline with the first is the reference",
    )
    metrics = ("balanced_accuracy", "accuracy", "f1", "worst_subgroup")
    compare.add_argument(
        "--metric", choices=metrics, default=metrics[0], help="the metric that is tested; the last needs --subgroups"
    )
    add_study_options(compare, seed_count=3)
    add_settings(compare, SECTIONS, excluded=["method", "balance"])

    export = add_command("export", "Export a run's model, checked against the Keras one.", "RUN --format FORMAT")
    export.add_argument("--format", required=True, choices=("savedmodel", "onnx"))
    export.add_argument("--out", metavar="PATH", help="by default under RUN/export")

    fetch = add_command(
        "fetch", "Download data and weights now, to train offline later.", "[--dataset NAME] [--net NET]"
    )
    fetch.add_argument("--dataset", metavar="NAME", help="brain, crc or demo")
    fetch.add_argument("--net", nargs="+", default=[], help="the backbones to download; by default the data set's")
    fetch.add_argument("--cache-dir", help="the directory for data sets")
    return parser


def add_study_options(parser: argparse.ArgumentParser, seed_count: int) -> None:
    """Adds the options that `parse_execution_options` reads to `parser`. `--seeds` defaults to `seed_count`."""
    group = parser.add_argument_group("study")
    group.add_argument(
        "--seeds", type=int, default=seed_count, metavar="N", help=f"runs of each method (default: {seed_count})"
    )
    group.add_argument("--dry-run", action="store_true", help="list the runs and stop")
    group.add_argument("--shard", metavar="I/N", help="train part I of N of the runs, as a task of a job array")
    group.add_argument(
        "--ray", metavar="ADDRESS", help="distribute the runs over a Ray cluster with a shared directory"
    )
    group.add_argument("--keep-records", metavar="DIRECTORY", help="write each finished run's settings and scores here")


def parse_execution_options(arguments: argparse.Namespace) -> ExecutionOptions:
    """Returns the study options in `arguments`.

    Raises:
        InputError: If `--shard` or `--seeds` is invalid.
    """
    from clogcd.studies.runner import ExecutionOptions

    match = re.fullmatch(r"(\d+)/(\d+)", arguments.shard or "0/1")
    if not match or not 0 <= int(match[1]) <= int(match[2]) or not int(match[2]):
        raise InputError(f"--shard must be I/N with I from 1 to N, or from 0 to N-1; got {arguments.shard!r}.")
    if arguments.seeds < 1:
        raise InputError(f"--seeds must be an integer of at least 1; got {arguments.seeds}.")
    count = int(match[2])
    return ExecutionOptions(arguments.dry_run, (int(match[1]) % count, count), arguments.ray, arguments.keep_records)


def add_settings(parser: argparse.ArgumentParser, sections: Collection[str], excluded: Sequence[str] = ()) -> None:
    """Adds a flag to `parser` for each setting of `sections` that is not `excluded`.

    Values stay text: `resolve_config` validates them, for the command and for Python alike.
    """
    hidden = []
    for section in sections:
        group = parser.add_argument_group(section)
        for name, option in get_options(section).items():
            if name not in excluded:
                flag, keywords = f"--{name.replace('_', '-')}", _get_argument_keywords(name, option)
                action = group.add_argument(flag, default=argparse.SUPPRESS, required=name == "dataset", **keywords)
                if not option.is_common and len(sections) > 1:
                    hidden.append((action, action.help))
                    action.help = argparse.SUPPRESS
    if hidden:
        help_text = f"also list the {len(hidden)} tuning and rarely needed options"
        parser.add_argument("--help-all", action=_HelpAllAction, nargs=0, const=hidden, help=help_text)


def extract_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the settings that were given in `arguments`."""
    return {name: getattr(arguments, name) for name in get_options() if hasattr(arguments, name)}


def _get_argument_keywords(name: str, option: Option) -> dict[str, Any]:
    keywords: dict[str, Any] = {"help": option.help}
    if name in REGISTRIES:
        keywords["help"] += f": {', '.join(REGISTRIES[name])}"
    if option.parser is parse_bool:
        keywords["action"] = argparse.BooleanOptionalAction
    elif option.parser in (parse_groups, parse_names):
        keywords["nargs"] = "+"
    elif choices := getattr(option.parser, "choices", None):
        keywords["metavar"] = "|".join(choices)
    if option.default is not None and option.default != "":
        values = option.default if isinstance(option.default, tuple) else [option.default]
        shown = ("on" if option.default else "off") if option.parser is parse_bool else ",".join(map(str, values))
        keywords["help"] += f" (default: {shown})"
    return keywords

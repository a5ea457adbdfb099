"""`clogcd compare`: does a curriculum help on this data?"""

from itertools import cycle
from pathlib import Path
from typing import Any

from clogcd.config.schema import Config
from clogcd.config.validators import ChoiceParser, parse_setting
from clogcd.curriculum.method import METHODS, create_method
from clogcd.data.dataset import load_dataset
from clogcd.presets import resolve_config
from clogcd.reporting.summaries import SCORE_NAMES
from clogcd.reporting.tables import Table, format_interval, format_percent
from clogcd.studies.analysis import WORST_SUBGROUP, analyze_runs, load_subgroups
from clogcd.studies.paired_predictions import write_paired_predictions
from clogcd.studies.runner import ExecutionOptions, Job, StudyOutcome, list_jobs, resolve_equal_budgets, run_study
from clogcd.utils.io import write_json, write_text
from clogcd.utils.outputs import OutputDirectory
from clogcd.workflows.run import Run
from clogcd.workflows.run_directory import check_outside_dataset, get_dataset_name, is_finished
from clogcd.workflows.run_files import read_test_rows

SIGNIFICANCE = 0.05
METRIC_NAMES = SCORE_NAMES | {WORST_SUBGROUP: "Worst-subgroup accuracy"}
OUTPUT_NAMES = [f"comparison.{suffix}" for suffix in ("html", "json", "md", "csv", "tex", "png", "svg")]
# Whatever a preset says for one method, all share the baseline's.
SHARED_SETTINGS = ("net", "folds", "split", "val_fraction", "test_fraction", "batch_size")
OPTIMIZER_SETTINGS = ("optimizer", "learning_rate", "head_learning_rate", "decay", "l2")


def compare_methods(
    methods: list[str],
    balances: list[str],
    seed_count: int,
    metric: str,
    execution: ExecutionOptions,
    settings: dict[str, Any],
) -> StudyOutcome:
    """Trains each method and the baseline with several seeds, and tests their differences.

    Args:
        methods: The names of the methods.
        balances: The values of `balance` with which each is trained. The first is that of the reference.
        seed_count: The runs of each.
        metric: The test metric that is compared.
        execution: How and where the runs are trained.
        settings: The keywords of `clogcd.train` that all runs share.
    """
    methods = list(dict.fromkeys(["baseline", *methods]))
    baseline = resolve_config(**settings, method="baseline")
    out = Path(baseline.run.out or Path("runs", f"{get_dataset_name(baseline.data.dataset)}-compare"))
    check_outside_dataset(out, baseline)
    variants = {
        method if len(set(balances)) == 1 else f"{method}, balance {balance}": (
            _get_method_settings(baseline, method, settings) | {"balance": balance}
        )
        for method in methods
        for balance in balances
    }
    run_settings = [
        each | {"seed": baseline.run.seed + index} for index in range(seed_count) for each in variants.values()
    ]
    configs = [resolve_config(**each) for each in variants.values()]
    longest = max(configs, key=lambda config: create_method(config.curriculum).stage_count)
    dataset = load_dataset(longest.data)
    subgroups = load_subgroups(baseline, dataset) if metric == WORST_SUBGROUP else None
    jobs = [Job(config, out) for config in resolve_equal_budgets(run_settings, longest, dataset)]
    if execution.dry_run:
        return list_jobs(jobs, execution)
    output = OutputDirectory(out, "compare")
    _check_study_directory(output, jobs)
    failures = run_study(jobs, execution)
    named_jobs = [(name, job) for name, job in zip(cycle(variants), jobs) if job.directory.name not in failures]
    if pending_count := sum(not is_finished(job.directory) for _, job in named_jobs):
        message = (
            f"{pending_count} runs of other shards are not finished. Repeat the command without --shard when they are."
        )
        return StudyOutcome([], message, failures)
    runs = {
        variant: {job.config.run.seed: Run(job.directory) for name, job in named_jobs if name == variant}
        for variant in variants
    }
    if execution.record_directory and (finished := [run for by_seed in runs.values() for run in by_seed.values()]):
        write_paired_predictions(finished, get_dataset_name(baseline.data.dataset), Path(execution.record_directory))
    results = analyze_runs(runs, metric, subgroups)
    table = _build_table(results, runs, seed_count, metric)
    with output.stage_files() as directory:
        _write_comparison(directory, table, results, metric)
    return StudyOutcome([table], f"Page: {out / 'comparison.html'}", failures)


def _check_study_directory(output: OutputDirectory, jobs: list[Job]) -> None:
    """Raises InputError if the comparison would replace a user's work in `output`, or a finished run is damaged."""
    runs = [Run(job.directory) for job in jobs if is_finished(job.directory)]
    for run in runs:
        read_test_rows(run.path, run.config, run.metrics)
    if any("migrated_from" in run.config for run in runs) and not output.has_checksums:
        output.back_up_protected_files(OUTPUT_NAMES)
    output.check_replaceable(OUTPUT_NAMES)


def _get_method_settings(baseline: Config, method: str, settings: dict[str, Any]) -> dict[str, Any]:
    names = list(SHARED_SETTINGS)
    # On data with groups, the paper preset changes the baseline's optimizer. Methods without their own get it too.
    own_defaults = METHODS[parse_setting("methods", ChoiceParser(METHODS), method)].defaults
    if baseline.run.preset == "paper" and baseline.curriculum.groups and "optimizer" not in own_defaults:
        names += [*OPTIMIZER_SETTINGS, "epochs"]
    return settings | {name: baseline.settings[name] for name in names} | {"method": method}


def format_conclusion(method: str, difference: dict[str, Any], metric: str) -> str:
    """Returns one sentence on the `difference` of `method` from the baseline in `metric`."""
    size = f"{100 * difference['mean']:+.1f} points of {METRIC_NAMES[metric].lower()}"
    size += f", 95% interval {format_interval(difference['interval'])}" if difference["interval"] else ""
    if difference["holm_p_value"] >= SIGNIFICANCE:
        return f"{method}: no detectable difference from the baseline ({size})."
    if difference["seeds"] == 1:
        side = "higher" if difference["mean"] > 0 else "lower"
        return f"{method}: its one run scored {side} than the baseline's ({size}), which may be due to the seed."
    return f"{method} is {'better' if difference['mean'] > 0 else 'worse'} than the baseline ({size})."


def _build_table(results: dict[str, dict], runs: dict[str, dict[int, Run]], seed_count: int, metric: str) -> Table:
    rows, notes = [], []
    for method, by_seed in runs.items():
        count = f"{len(by_seed)}" + (f" ({seed_count - len(by_seed)} failed)" if len(by_seed) < seed_count else "")
        row = [method, count]
        if result := results.get(method):
            row += [
                str(result["steps"]),
                format_percent(result["accuracy"]),
                format_percent(result["mean"]),
                format_interval(result["interval"]),
            ]
            if difference := result.get("difference"):
                row += [
                    f"{100 * difference['mean']:+.1f}",
                    format_interval(difference["interval"]),
                    f"{difference['holm_p_value']:.3f}",
                ]
                notes.append(format_conclusion(method, difference, metric))
        rows.append(row + [""] * (9 - len(row)))
    for method, result in results.items():
        if accuracies := result.get("subgroups"):
            worst = min(accuracies, key=accuracies.get)
            notes.append(f"{method}: the worst of {len(accuracies)} subgroups is {worst}.")
    if len({result["steps"] for result in results.values()}) > 1:
        notes.append(
            "The methods had different numbers of steps, as in the paper, so a gain may come from the steps alone."
        )
    if seed_count == 1:
        notes.append("With one seed, variance between seeds cannot be told from the method. Use --seeds 3 or more.")
    if seed_count == 2:
        notes.append("With two seeds, the test detects only very large differences. Use --seeds 3 or more.")
    if any_run := next((run for by_seed in runs.values() for run in by_seed.values()), None):
        notes += [any_run.config["notes"]["split"], *any_run.config["notes"]["cautions"]]
    score = "Score" if metric == "accuracy" else METRIC_NAMES[metric]
    header = [
        "Method",
        "Runs",
        "Steps",
        "Accuracy",
        score,
        "95% interval",
        "Difference",
        "Its 95% interval",
        "Holm p",
    ]
    return Table(f"Test {METRIC_NAMES[metric].lower()} in %, mean over seeds", header, rows, notes)


def _write_comparison(out: Path, table: Table, results: dict[str, dict], metric: str) -> None:
    from clogcd.reporting import figures
    from clogcd.reporting.comparison_figure import plot_comparison
    from clogcd.reporting.pages import render_template

    table.save(out, "comparison")
    write_json(out / "comparison.json", {"metric": metric, "methods": results})
    with figures.use_figure_style():
        figure = figures.save_figure(plot_comparison(results, METRIC_NAMES[metric]), out, "comparison")
    conclusions = table.notes[: sum("difference" in result for result in results.values())]
    rest = Table(table.title, table.header, table.rows, table.notes[len(conclusions) :])
    write_text(
        out / "comparison.html", render_template("comparison.html", table=rest, conclusions=conclusions, figure=figure)
    )

"""The papers' figures, each of which shows several runs."""

from itertools import batched

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clogcd.config.stored_files import RunRecord
from clogcd.curriculum.methods.task_space import PAPER_EPOCHS, PAPER_LENGTH
from clogcd.curriculum.schedules import SCHEDULES, make_schedule
from clogcd.reporting.figures import draw_confusion_matrix
from clogcd.reporting.summaries import PAPER_SCORES
from paper.cells import STRATEGIES, list_cells
from paper.conditions import RecordGroups

PAPER_COLORS = ("black", "tab:red", "tab:green")

type RepeatsByStrategy = dict[str, list[RunRecord]]
# The file stems that `draw_figures` can return for each table.
FIGURE_PATTERNS = {
    "task-space": ["schedules"],
    **{name: ["confusion-*-augmented*", "curves-*-augmented*"] for name in ("2", "3")},
}


def draw_figures(table_name: str, groups: RecordGroups, net: str | None) -> dict[str, Figure]:
    """Returns the figures of a table, by file stem.

    Args:
        table_name: A value of `--table`.
        groups: The records of all runs.
        net: The backbone that replaces the table's own, if any.
    """
    if table_name == "task-space":
        return {"schedules": _draw_schedules()}
    if table_name not in ("2", "3"):
        return {}
    figures = {}
    for cells in batched(list_cells(table_name, net), len(STRATEGIES), strict=True):
        labels = (cells[0].dataset, cells[0].net, "augmented" if cells[0].augment else "not augmented")
        for index, conditions in enumerate(dict.fromkeys(text for cell in cells for text in groups.get(cell, {}))):
            repeats = {cell.title: groups.get(cell, {}).get(conditions, []) for cell in cells}
            stem = "-".join(labels).replace(" ", "-") + (f"-{index + 1}" if index else "")
            title = f"{', '.join(labels)}: {conditions}"
            figures[f"confusion-{stem}"] = _draw_confusion_matrices(title, repeats)
            if series := _collect_iterations(repeats):
                figures[f"curves-{stem}"] = _draw_iteration_curves(title, series)
    return figures


def _collect_iterations(repeats: RepeatsByStrategy) -> dict[str, list[dict[str, float]]]:
    return {
        strategy: iterations
        for strategy, records in repeats.items()
        if (iterations := [scores for record in records for scores in record["metrics"]["iterations"]])
    }


def _draw_iteration_curves(title: str, series: dict[str, list[dict[str, float]]]) -> Figure:
    """Plots the test scores over the iterations, with a fitted polynomial of degree at most 3."""
    figure = Figure((9, 6))
    figure.suptitle(title, wrap=True)
    for axes, (heading, metric) in zip(figure.subplots(2, 2).flat, PAPER_SCORES.items(), strict=True):
        for (strategy, iterations), color in zip(series.items(), PAPER_COLORS, strict=False):
            x, y = np.array([[scores["iteration"], 100 * scores[metric]] for scores in iterations]).T
            axes.plot(x, y, "o", color=color, markersize=3, label=strategy)
            if degree := min(3, len(set(x)) - 1):
                axes.plot(*np.polynomial.Polynomial.fit(x, y, degree).linspace(), color=color)
        axes.set(xlabel="Iteration", ylabel=f"{heading}, %")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    return figure


def _draw_confusion_matrices(title: str, repeats: RepeatsByStrategy) -> Figure:
    """Plots each strategy's test confusion matrix, summed over its seeds."""
    figure = Figure((11, 7.4))
    figure.suptitle(title, wrap=True)
    for axes, (strategy, records) in zip(figure.subplots(2, 3).flat, repeats.items(), strict=True):
        axes.set_title(strategy if records else f"{strategy}: not run")
        if records:
            matrix = np.sum([record["metrics"]["test"]["confusion_matrix"] for record in records], axis=0)
            draw_confusion_matrix(axes, matrix, records[0]["classes"])
        else:
            axes.set_axis_off()
    return figure


def _draw_schedules() -> Figure:
    figure = Figure((6, 3.6))
    axes = figure.subplots()
    for name in SCHEDULES:
        axes.plot(list(map(make_schedule(name, PAPER_LENGTH), range(PAPER_EPOCHS))), ".-", markersize=4, label=name)
    axes.set(xlabel=f"Epoch (L = {PAPER_LENGTH})", ylabel="λ")
    axes.legend()
    return figure

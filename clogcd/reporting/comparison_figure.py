"""The figure of `clogcd compare`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure


def plot_comparison(results: dict[str, dict[str, Any]], metric_name: str) -> Figure:
    """Plots each method's mean in `results`, and its difference from the baseline. `metric_name` labels the axis."""
    figure = Figure((9, 1.2 + 0.45 * len(results)))
    score_axes, difference_axes = figure.subplots(1, 2, sharey=True)
    for row, result in enumerate(results.values()):
        score_axes.plot(100 * np.array(result["seeds"]), np.full(len(result["seeds"]), row + 0.2), "|", color="gray")
        for axes, estimate in ((score_axes, result), (difference_axes, result.get("difference"))):
            if estimate:
                axes.plot(100 * np.array(estimate["interval"] or [np.nan] * 2), [row, row], color="C0")
                axes.plot(100 * estimate["mean"], row, "o", color="C0")
    score_axes.set_yticks(range(len(results)), list(results))
    score_axes.set(xlabel=f"{metric_name}, %", ylim=(max(len(results), 1) - 0.4, -0.6))
    difference_axes.axvline(0, color="gray", linestyle=":")
    difference_axes.set(xlabel="Difference from the baseline, points")
    return figure

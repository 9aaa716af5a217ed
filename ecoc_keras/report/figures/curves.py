"""Curves of accuracy against the attacker's budget and against the epoch, and the curves of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ecoc_keras.report.figures.plot_data import PGD, PROVED, WORST_CASE, AccuracyPoints, EpochPoints, PlotData
from ecoc_keras.report.figures.style import BLUE, COLOURS, GREEN, RED, overlay, side_by_side

_LINE_STYLES = {
    PGD: {"fmt": "s", "linestyle": "--", "color": BLUE},
    WORST_CASE: {"fmt": "o", "linestyle": "-", "color": RED},
    PROVED: {"fmt": "^", "linestyle": ":", "color": GREEN},
}
# A line with more points than this is a continuous curve, and gets a band in place of markers and error bars.
_MOST_MARKERS = 50


def accuracy_against_eps(runs: Sequence[PlotData], norm: str = "linf") -> Figure | None:
    """Draw a panel for each run, with its accuracy under PGD and in the worst case at each attacked budget."""

    def draw(axes: Axes, data: PlotData) -> None:
        for name, points in data.by_eps(norm).items():
            _draw_accuracy(axes, points, label=name, **_LINE_STYLES[name])
        _label_eps(axes, norm)
        axes.legend(loc="best")

    caption = "Accuracy against the attacker's budget, with 95% intervals. The worst case survives every attack."
    return side_by_side([data for data in runs if data.by_eps(norm)], draw, caption)


def accuracy_against_eps_overlay(runs: Sequence[PlotData], norm: str = "linf") -> Figure | None:
    """Draw all runs' accuracy against the budget, in one panel for the worst case and one for PGD."""

    def draw(axes: Axes, _title: str, points: AccuracyPoints, style: dict[str, Any]) -> None:
        _draw_accuracy(axes, points, **style)
        _label_eps(axes, norm)

    lines = [data.by_eps(norm) for data in runs]
    panels: dict[str, list[Any]] = {name: [each.get(name) for each in lines] for name in (WORST_CASE, PGD)}
    return overlay(runs, panels, draw, "Accuracy against the attacker's budget, with 95% intervals.")


def accuracy_against_epoch(runs: Sequence[PlotData]) -> Figure | None:
    """Draw a panel for each run that has snapshots, with the accuracy under attack of each snapshot."""

    def draw(axes: Axes, data: PlotData) -> None:
        for name, points in data.by_epoch.items():
            _draw_accuracy(axes, points, label=name, **_LINE_STYLES[name])
        _label_epochs(axes, f"Accuracy at eps {data.eps:.3g} (%)")
        axes.legend(loc="best")

    caption = "Accuracy under attack as training goes on, with 95% intervals. The worst case survives every attack."
    return side_by_side([data for data in runs if data.by_epoch], draw, caption)


def training_curves(runs: Sequence[PlotData]) -> Figure | None:
    """Draw a panel for each run, with each member's loss on the left axis and the validation on the right axis."""

    def draw(axes: Axes, data: PlotData) -> None:
        for points in data.losses:
            axes.plot(*zip(*points, strict=True), ".-", ms=2.5, lw=0.8, color=BLUE)
        _label_epochs(axes, "Training loss")
        axes.set_ylim(bottom=0)
        if not data.validation:
            return
        right = axes.twinx()
        for (name, points), colour in zip(data.validation.items(), COLOURS[1:], strict=False):
            right.plot(*zip(*points, strict=True), ".-", ms=3, lw=1.3, color=colour, label=name)
        right.set(ylabel="Validation (%)")
        right.spines["right"].set_visible(True)
        lines, labels = [axes.lines[0], *right.lines], ["Loss", *data.validation]
        right.legend(lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)

    caption = (
        "Each member's training loss, and the accuracy on held-out training images where some were held out "
        "(train --validation)."
    )
    return side_by_side([data for data in runs if data.losses], draw, caption)


def training_overlay(runs: Sequence[PlotData]) -> Figure | None:
    """Draw all runs' training loss in one panel, and their validation accuracy in another."""
    loss, accuracy = "Training loss", "Validation accuracy"

    def draw(axes: Axes, title: str, points: EpochPoints, style: dict[str, Any]) -> None:
        _label_epochs(axes, "Loss" if title == loss else "Accuracy (%)")
        axes.plot(*zip(*points, strict=True), ms=2.5, lw=1, markevery=len(points) // 20 + 1, **style)

    panels: dict[str, list[Any]] = {
        loss: [data.mean_over_members("loss") for data in runs],
        accuracy: [data.validation.get("Accuracy") for data in runs],
    }
    caption = "The loss is the mean over members. Different losses are not comparable in size."
    return overlay(runs, panels, draw, caption)


def _draw_accuracy(axes: Axes, points: AccuracyPoints, **style: Any) -> None:
    """Draw one line of accuracies in per cent, with their intervals as error bars."""
    positions = [position for position, _ in points]
    accuracy = 100 * np.array([summary["accuracy"] for _, summary in points])
    intervals = 100 * np.array([summary["interval"] for _, summary in points])
    # A line from the accuracy without attack to a single attacked point would suggest a shape that nobody measured.
    if np.count_nonzero(positions) < 2:
        style |= {"linestyle": "none"}
    axes.set_ylim(-3, 103)
    axes.grid(alpha=0.25)
    if len(points) > _MOST_MARKERS:
        axes.plot(positions, accuracy, lw=1.2, **{key: style[key] for key in style.keys() - {"fmt", "marker"}})
        axes.fill_between(positions, *intervals.T, color=style["color"], alpha=0.15, lw=0)
        return
    axes.errorbar(positions, accuracy, np.abs(intervals.T - accuracy), ms=3.5, capsize=2, lw=1.2, **style)


def _label_eps(axes: Axes, norm: str) -> None:
    axes.set(xlabel=f"eps ({'L-inf' if norm == 'linf' else 'L2'})", ylabel="Accuracy (%)")


def _label_epochs(axes: Axes, quantity: str) -> None:
    axes.set(xlabel="Epoch", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

"""Several runs on the same axes."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ecoc_keras.report.canvas import COLOURS, add_caption, add_legend, letter, line_style
from ecoc_keras.report.plot_data import PGD, WORST_CASE, PlotData
from ecoc_keras.report.plots import draw_curve, label_epochs

# Draws a run's line, and returns something unless the run has none.
Drawing = Callable[[Axes, PlotData, dict[str, Any]], object]


def _overlay(runs: Sequence[PlotData], drawings: dict[str, Drawing], caption: str) -> Figure | None:
    """A panel for each drawing that has any line. Each run has the same style in every figure."""
    trial = Figure().add_subplot()
    drawn = {title: [i for i, run in enumerate(runs) if draw(trial, run, {})] for title, draw in drawings.items()}
    shown = sorted({index for indices in drawn.values() for index in indices})
    if len(shown) < 2:
        return None
    titles = [title for title in drawings if drawn[title]]
    figure = Figure((3.3 * len(titles) + 2.3, max(3.2, 0.2 * len(shown) + 0.8)), layout="constrained")
    for place, title in enumerate(titles):
        axes = figure.add_subplot(1, len(titles), place + 1)
        axes.set_title(f"({letter(place)}) {title}" if len(titles) > 1 else title, loc="left")
        for index in drawn[title]:
            drawings[title](axes, runs[index], line_style(index))
    add_legend(figure, [Line2D([], [], ms=3.5, **line_style(i)) for i in shown], [runs[i].name for i in shown])
    add_caption(figure, caption)
    return figure


def accuracy_against_eps(runs: Sequence[PlotData], norm: str = "linf") -> Figure | None:
    def drawing(name: str) -> Drawing:
        return lambda axes, run, style: (
            (points := run.curves(norm).get(name)) and draw_curve(axes, points, norm, **style)
        )

    caption = "Accuracy against the attacker's budget, with 95% intervals."
    return _overlay(runs, {name: drawing(name) for name in (WORST_CASE, PGD)}, caption)


def reliability_diagram(runs: Sequence[PlotData]) -> Figure | None:
    def draw(axes: Axes, run: PlotData, style: dict[str, Any]) -> object:
        if not (bins := run.reliability()):
            return None
        counts, confidence, accuracy = bins
        enough = counts >= min(10, counts.max())
        axes.plot([0, 1], [0, 1], ":", color=COLOURS[7], lw=0.8)
        axes.set(xlabel="Top probability", ylabel="Accuracy", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        return axes.plot(confidence[enough], accuracy[enough], ms=3, lw=1, **style)

    caption = "On the test set, in those of 15 bins that hold ten images. Above the diagonal is underconfident."
    return _overlay(runs, {"Reliability": draw}, caption)


def training_curves(runs: Sequence[PlotData]) -> Figure | None:
    def drawing(quantity: str, curve_of: Callable[[PlotData], Any]) -> Drawing:
        def draw(axes: Axes, run: PlotData, style: dict[str, Any]) -> object:
            label_epochs(axes, quantity)
            curve = curve_of(run)
            return curve and axes.plot(*zip(*curve, strict=True), ms=2.5, lw=1, markevery=len(curve) // 20 + 1, **style)

        return draw

    drawings = {
        "Training loss": drawing("Loss", lambda run: run.mean_over_members("loss")),
        "Validation accuracy": drawing("Accuracy (%)", lambda run: run.validation.get("Accuracy")),
    }
    return _overlay(runs, drawings, "The loss is the mean over members. Different losses are not comparable in size.")

"""Plots of stored results, one panel for each run. A run that lacks the results is left out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ecoc_keras.evaluation.probabilities import CONFIDENT_MISTAKES, PGD_MISTAKES, RANDOM_PIXELS, TEST, confusion
from ecoc_keras.measurement.benign import Benign
from ecoc_keras.report.canvas import COLOURS, add_caption, letter, panel_grid, wrapped
from ecoc_keras.report.plot_data import PGD, WORST_CASE, PlotData, Point

_MOST_NAMED = 12
_STYLES = {
    PGD: {"fmt": "s", "linestyle": "--", "color": COLOURS[0]},
    WORST_CASE: {"fmt": "o", "linestyle": "-", "color": COLOURS[1]},
}


def _panels(runs: Sequence[PlotData], draw: Callable[[Axes, PlotData], None], caption: str) -> Figure | None:
    if not runs:
        return None
    figure, panels = panel_grid(len(runs))
    for index, (axes, stored) in enumerate(zip(panels, runs, strict=True)):
        axes.set_title(wrapped(f"({letter(index)}) {stored.name}", 44), loc="left")
        draw(axes, stored)
    add_caption(figure, caption)
    return figure


def draw_curve(axes: Axes, points: list[Point], norm: str, **style: Any) -> Any:
    accuracy = 100 * np.array([figure["accuracy"] for _, figure in points])
    reach = np.abs(100 * np.array([figure["interval"] for _, figure in points]).T - accuracy)
    if sum(eps > 0 for eps, _ in points) < 2:  # a line from eps 0 to a single point would be invented
        style |= {"linestyle": "none"}
    axes.set(xlabel=f"eps ({'L-inf' if norm == 'linf' else 'L2'})", ylabel="Accuracy (%)", ylim=(-3, 103))
    axes.grid(alpha=0.25)
    return axes.errorbar([eps for eps, _ in points], accuracy, reach, ms=3.5, capsize=2, lw=1.2, **style)


def accuracy_against_eps(runs: Sequence[PlotData], norm: str = "linf") -> Figure | None:
    def draw(axes: Axes, stored: PlotData) -> None:
        for name, points in stored.curves(norm).items():
            draw_curve(axes, points, norm, label=name, **_STYLES[name])
        axes.legend(loc="lower left")

    caption = "Accuracy against the attacker's budget, with 95% intervals. The worst case survives every attack."
    return _panels([stored for stored in runs if stored.curves(norm)], draw, caption)


def label_epochs(axes: Axes, quantity: str) -> None:
    axes.set(xlabel="Epoch", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def accuracy_against_epoch(runs: Sequence[PlotData]) -> Figure | None:
    def draw(axes: Axes, stored: PlotData) -> None:
        for name, points in stored.by_epoch.items():
            draw_curve(axes, points, "linf", label=name, **_STYLES[name])
        label_epochs(axes, f"Accuracy at eps {stored.results.subject.eps:.3g} (%)")
        axes.legend(loc="best")

    caption = "Accuracy under attack as training goes on, with 95% intervals. The worst case survives every attack."
    return _panels([stored for stored in runs if stored.by_epoch], draw, caption)


def training_curves(runs: Sequence[PlotData]) -> Figure | None:
    def draw(axes: Axes, stored: PlotData) -> None:
        lines = [
            axes.plot(*zip(*curve, strict=True), ".-", ms=2.5, lw=0.8, color=COLOURS[0])[0] for curve in stored.losses
        ]
        label_epochs(axes, "Training loss")
        axes.set_ylim(bottom=0)
        if validated := stored.validation:
            right = axes.twinx()
            for (name, curve), colour in zip(validated.items(), COLOURS[1:], strict=False):
                right.plot(*zip(*curve, strict=True), ".-", ms=3, lw=1.3, color=colour, label=name)
            right.set(ylabel="Validation (%)")
            right.spines["right"].set_visible(True)
            right.legend(
                [lines[0], *right.lines], ["Loss", *validated], loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3
            )

    trained = [stored for stored in runs if stored.losses]
    caption = "Each member's training loss, and the accuracy on held-out training images where some were held out"
    return _panels(trained, draw, f"{caption} (train --validation).")


def _top_probabilities(stored: PlotData) -> list[tuple[str, str, np.ndarray]]:
    found = stored.probabilities.confidences()
    groups = (
        (TEST, "Test images", COLOURS[0]),
        (PGD_MISTAKES, "PGD's mistakes", COLOURS[4]),
        (CONFIDENT_MISTAKES, "Most confident mistakes", COLOURS[1]),
        (RANDOM_PIXELS, "Random pixels", COLOURS[2]),
    )
    return [(title, colour, found[name]) for name, title, colour in groups if name in found]


def _probability_label(stored: PlotData) -> str:
    return f"Top probability ({stored.probabilities.decoder} decoder)"


def confidence_distributions(runs: Sequence[PlotData]) -> Figure | None:
    def draw(axes: Axes, stored: PlotData) -> None:
        for name, colour, values in _top_probabilities(stored):
            counts, edges = np.histogram(np.minimum(values, 1), 20, (0, 1))
            axes.stairs(100 * counts / len(values), edges, color=colour, lw=1.3, label=f"{name} (n={len(values):,})")
        axes.set(xlabel=_probability_label(stored), ylabel="Share of inputs (%)", ylim=(0, 103))
        axes.legend(loc="upper left")

    caption = "The top probability on benign, adversarial and random inputs. Only the first should be near 1."
    return _panels([stored for stored in runs if _top_probabilities(stored)], draw, caption)


def reliability_diagrams(runs: Sequence[PlotData]) -> Figure | None:
    def draw(axes: Axes, stored: PlotData) -> None:
        bins, error = stored.reliability(), stored.probabilities.quality()["calibration_error"]
        assert bins is not None
        counts, confidence, accuracy = bins
        axes.plot([0, 1], [0, 1], ":", color=COLOURS[7])
        axes.plot(confidence, accuracy, color=COLOURS[0], lw=0.8)
        axes.scatter(confidence, accuracy, 4 + 6 * np.log(counts), color=COLOURS[0])
        axes.text(1, 0, f"calibration error {error:.4f}\nn={counts.sum():,}", ha="right")
        axes.set(xlabel=_probability_label(stored), ylabel="Accuracy", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))

    caption = (
        "Reliability on the test set, in 15 bins; larger dots hold more images. Above the diagonal is underconfident."
    )
    return _panels([stored for stored in runs if stored.chosen[Benign.name]], draw, caption)


def confusion_matrices(runs: Sequence[PlotData]) -> Figure | None:
    def counts_of(stored: PlotData) -> Any:
        return confusion(stored.chosen[Benign.name], len(stored.run.class_names))

    def draw(axes: Axes, stored: PlotData) -> None:
        counts, names = counts_of(stored), [wrapped(name, 14) for name in stored.run.class_names]
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest", aspect="auto")
        axes.set(xlabel="Predicted class", ylabel="True class")
        if len(names) <= _MOST_NAMED:
            axes.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 30))
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=6)

    caption = "Test images by true and predicted class. The shade is the share of the true class's images."
    return _panels([stored for stored in runs if counts_of(stored) is not None], draw, caption)

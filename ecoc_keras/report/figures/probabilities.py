"""Figures of a model's top probability: how it is distributed, and how well it matches the accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecoc_keras.evaluation.probabilities import CONFIDENT_MISTAKES, PGD_MISTAKES, RANDOM_PIXELS, TEST
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.figures.style import BLUE, GREEN, GREY, ORANGE, RED, overlay, side_by_side

# Each kind of input has this title and colour in the histograms.
_INPUTS = {
    TEST: ("Test images", BLUE),
    PGD_MISTAKES: ("PGD's mistakes", ORANGE),
    CONFIDENT_MISTAKES: ("Most confident mistakes", RED),
    RANDOM_PIXELS: ("Random pixels", GREEN),
}
_UNIT_LIMITS = (-0.03, 1.03)


def top_probability_histograms(runs: Sequence[PlotData]) -> Figure | None:
    """Draw a panel for each run, with a histogram of the top probability for each kind of input that was measured."""

    def draw(axes: Axes, data: PlotData) -> None:
        confidences = data.probabilities.confidences()
        for inputs, (title, colour) in _INPUTS.items():
            if inputs not in confidences:
                continue
            values = confidences[inputs]
            # Rounding can put a probability just above 1, where it would fall outside the last bin.
            counts, edges = np.histogram(np.minimum(values, 1), 20, (0, 1))
            axes.stairs(100 * counts / len(values), edges, color=colour, lw=1.3, label=f"{title} (n={len(values):,})")
        axes.set(xlabel=_axis_label(data), ylabel="Share of inputs (%)", ylim=(0, 103))
        axes.legend(loc="upper left")

    measured = [data for data in runs if data.probabilities.confidences().keys() & _INPUTS.keys()]
    caption = "The top probability on benign, adversarial and random inputs. Only the first should be near 1."
    return side_by_side(measured, draw, caption)


def reliability_diagrams(runs: Sequence[PlotData]) -> Figure | None:
    """Draw a panel for each run, with the accuracy on the test images against their top probability."""

    def draw(axes: Axes, data: PlotData) -> None:
        bins = data.reliability()
        assert bins is not None
        counts, confidence, accuracy = bins
        error = data.probabilities.quality()["calibration_error"]
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        axes.plot(confidence, accuracy, color=BLUE, lw=0.8)
        axes.scatter(confidence, accuracy, 4 + 6 * np.log(counts), color=BLUE)
        axes.text(1, 0, f"calibration error {error:.4f}\nn={counts.sum():,}", ha="right")
        axes.set(xlabel=_axis_label(data), ylabel="Accuracy", xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)

    caption = (
        "Reliability on the test set, in 15 bins; larger dots hold more images. Above the diagonal is underconfident."
    )
    return side_by_side([data for data in runs if data.benign], draw, caption)


def reliability_overlay(runs: Sequence[PlotData]) -> Figure | None:
    """Draw all runs' reliability in one panel, without the bins that have too few images to mean much."""

    def draw(axes: Axes, _title: str, bins: tuple[np.ndarray, ...], style: dict[str, Any]) -> None:
        counts, confidence, accuracy = bins
        is_shown = counts >= min(10, counts.max())
        axes.plot([0, 1], [0, 1], ":", color=GREY, lw=0.8)
        axes.set(xlabel="Top probability", ylabel="Accuracy", xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
        axes.plot(confidence[is_shown], accuracy[is_shown], ms=3, lw=1, **style)

    caption = "On the test set, in those of 15 bins that hold ten images. Above the diagonal is underconfident."
    return overlay(runs, {"Reliability": [data.reliability() for data in runs]}, draw, caption)


def _axis_label(data: PlotData) -> str:
    return f"Top probability ({data.probabilities.decoder} decoder)"

"""Figures of a model's mistakes on the test images: which classes it confuses, and which bits go wrong together."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecoc_keras.drawing import wrapped
from ecoc_keras.measurement.statistics import error_correlation
from ecoc_keras.report.figures.plot_data import PlotData
from ecoc_keras.report.figures.style import RED, add_caption, letter, side_by_side

# Beyond these numbers, labels and dividing lines would run into each other, so they are left out.
_MOST_CLASSES_IN_MATRIX = 12
_MOST_CLASSES_IN_CODE = 20
_MOST_MEMBERS = 32


def confusion_matrices(runs: Sequence[PlotData]) -> Figure | None:
    caption = "Test images by true and predicted class. The shade is the share of the true class's images."
    return side_by_side([data for data in runs if data.confusion is not None], _draw_confusion, caption)


def _draw_confusion(axes: Axes, data: PlotData) -> None:
    counts, names = data.confusion, [wrapped(name, 14) for name in data.run.class_names]
    assert counts is not None
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest", aspect="auto")
    axes.set(xlabel="Predicted class", ylabel="True class")
    if len(names) <= _MOST_CLASSES_IN_MATRIX:
        fit_in_a_line = len("".join(names)) <= 30
        axes.set_xticks(range(len(names)), names, rotation=0 if fit_in_a_line else 90)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=6)


def mean_correlations(correlation: np.ndarray, member_bits: Sequence[int]) -> dict[str, float]:
    """Return the mean correlation of errors over pairs of bits in the same member, and over pairs in different ones.

    `correlation` has the shape (bits, bits), and is NaN where undefined. `member_bits` counts each member's bits.
    """
    member = np.repeat(np.arange(len(member_bits)), member_bits)
    pairs = np.isfinite(correlation) & ~np.eye(len(member), dtype=bool)
    same = member[:, None] == member
    groups = {"within a network": pairs & same, "between networks": pairs & ~same}
    return {name: float(correlation[mask].mean()) for name, mask in groups.items() if mask.any()}


def bit_errors(runs: Sequence[PlotData]) -> Figure | None:
    """Draw a row for each run, with its code on the left and the correlation of its bits' errors on the right."""
    measured = [data for data in runs if data.benign]
    if not measured:
        return None
    figure = Figure((7, 2.8 * len(measured) + 0.6), layout="constrained")
    for index, data in enumerate(measured):
        left = figure.add_subplot(len(measured), 2, 2 * index + 1)
        right = figure.add_subplot(len(measured), 2, 2 * index + 2)
        left.set_title(wrapped(f"({letter(index)}) {data.name}: distance {data.run.code.min_distance}", 52), loc="left")
        _draw_code_and_correlation(figure, left, right, data)
    add_caption(
        figure,
        "Left: the code (light is +1). Right: the correlation between the bits' errors on the test set (grey: a bit "
        "that never errs). Lines divide the members; separate networks should lower the correlation between them.",
    )
    return figure


def _draw_code_and_correlation(figure: Figure, left: Axes, right: Axes, data: PlotData) -> None:
    """Draw a run's code matrix and the correlation between its bits' errors, with lines between ensemble members."""
    assert data.benign is not None
    code, settings = data.run.code, data.run.facts.settings
    # If the members are averaged, each of them gives every bit, so the bits form a single group.
    member_bits = (code.bits,) if settings.averaged else settings.member_bits

    left.imshow(code.signs, cmap="gray", vmin=-1.3, vmax=1.15, aspect="auto", interpolation="nearest")
    left.set(xlabel="Bit", ylabel="Class")
    if code.classes <= _MOST_CLASSES_IN_CODE:
        left.set_yticks(range(code.classes), [wrapped(name, 16) for name in data.run.class_names])

    correlation = error_correlation(data.benign.outcomes["bit_errors"])
    image = right.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    means = mean_correlations(correlation, member_bits)
    right.set_title("\n".join(f"mean {value:.2f} {name}" for name, value in means.items()) or "no bit errors")
    right.set(xlabel="Bit", ylabel="Bit", facecolor="0.8")
    figure.colorbar(image, ax=right, label="Correlation of errors")

    for axis in (left.xaxis, right.xaxis, right.yaxis):
        axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if len(member_bits) <= _MOST_MEMBERS:
        for edge in np.cumsum(member_bits)[:-1] - 0.5:
            left.axvline(edge, color=RED, lw=1.2)
            right.axvline(edge, color="black", lw=0.7)
            right.axhline(edge, color="black", lw=0.7)

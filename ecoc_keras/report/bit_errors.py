"""The code, and how its bits' errors go together."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ecoc_keras.measurement.benign import Benign
from ecoc_keras.measurement.statistics import error_correlation
from ecoc_keras.report.canvas import COLOURS, add_caption, letter, wrapped
from ecoc_keras.report.plot_data import PlotData


def mean_correlations(correlation: np.ndarray, member_bits: Sequence[int]) -> dict[str, float]:
    """Over pairs of bits in one member, and over pairs in different members."""
    member = np.repeat(np.arange(len(member_bits)), member_bits)
    pairs = np.isfinite(correlation) & ~np.eye(len(member), dtype=bool)
    same = member[:, None] == member
    groups = {"within a network": pairs & same, "between networks": pairs & ~same}
    return {name: float(correlation[mask].mean()) for name, mask in groups.items() if mask.any()}


def bit_errors(runs: Sequence[PlotData]) -> Figure | None:
    measured = [(stored, benign) for stored in runs if (benign := stored.chosen[Benign.name])]
    if not measured:
        return None
    figure = Figure((7, 2.8 * len(measured) + 0.6), layout="constrained")
    for index, (stored, benign) in enumerate(measured):
        code, settings = stored.run.code, stored.run.facts.settings
        widths = (code.bits,) if settings.averaged else settings.member_bits
        left, right = (figure.add_subplot(len(measured), 2, 2 * index + column) for column in (1, 2))
        left.imshow(code.signs, cmap="gray", vmin=-1.3, vmax=1.15, aspect="auto", interpolation="nearest")
        left.set_title(wrapped(f"({letter(index)}) {stored.name}: distance {code.min_distance}", 52), loc="left")
        left.set(xlabel="Bit", ylabel="Class")
        if code.classes <= 20:
            left.set_yticks(range(code.classes), [wrapped(name, 16) for name in stored.run.class_names])
        correlation = error_correlation(benign.outcomes["bit_errors"])
        image = right.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        means = mean_correlations(correlation, widths)
        right.set_title("\n".join(f"mean {value:.2f} {name}" for name, value in means.items()) or "no bit errors")
        right.set(xlabel="Bit", ylabel="Bit", facecolor="0.8")
        figure.colorbar(image, ax=right, label="Correlation of errors")
        for axis in (left.xaxis, right.xaxis, right.yaxis):
            axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        for edge in np.cumsum(widths)[:-1] - 0.5 if len(widths) <= 32 else ():
            left.axvline(edge, color=COLOURS[1], lw=1.2)
            right.axvline(edge, color="black", lw=0.7)
            right.axhline(edge, color="black", lw=0.7)
    add_caption(
        figure,
        "Left: the code (light is +1). Right: the correlation between the bits' errors on the test set (grey: a bit "
        "that never errs). Lines divide the members; separate networks should lower the correlation between them.",
    )
    return figure

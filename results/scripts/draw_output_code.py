"""Draw the picture on the manual's first page, in which a code corrects three wrong bits."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from ecoc_keras import Code
from kept import ROOT

TRUE_CLASS = 6
WRONG_BITS = [2, 7, 12]
LIGHT, DARK, GREY, GREEN, RED = "#e8edf4", "#34507a", "#b4bcc8", "#1b7f4b", "#d62718"


def draw_bits(axes: Axes, bits: np.ndarray, title: str) -> None:
    """Draw a matrix of +1 and -1 as dark and light squares."""
    axes.pcolormesh(bits, cmap=ListedColormap([LIGHT, DARK]), edgecolors="white", linewidth=1.5)
    for (row, column), bit in np.ndenumerate(bits):
        sign, colour = ("+", LIGHT) if bit > 0 else ("−", DARK)
        axes.text(column + 0.5, row + 0.5, sign, color=colour, ha="center", va="center")
    axes.set(xticks=[], yticks=[], ylim=(len(bits), 0))
    axes.set_title(title, loc="left")


def main() -> None:
    codewords = np.asarray(Code.hadamard(classes=10, bits=16).matrix)
    output = codewords[TRUE_CLASS].copy()
    output[WRONG_BITS] *= -1
    matching_bits = (codewords == output).sum(axis=1)
    classes = np.arange(len(codewords))

    figure, axes = plt.subplot_mosaic(
        [["output", "."], ["code", "matches"]],
        figsize=(9.5, 5.2),
        height_ratios=[1, 10],
        width_ratios=[16, 9],
        layout="constrained",
    )
    draw_bits(axes["output"], output[None], f"1. The network sees a {TRUE_CLASS}, and gets 3 of its 16 bits wrong")
    for column in WRONG_BITS:
        axes["output"].add_patch(plt.Rectangle((column, 0), 1, 1, fill=False, color=RED, lw=3, clip_on=False))

    draw_bits(axes["code"], codewords, "2. Its output is compared with each class's codeword")
    axes["code"].set_yticks(classes + 0.5, [f"digit {each}" for each in classes])
    axes["code"].add_patch(plt.Rectangle((0, TRUE_CLASS), 16, 1, fill=False, color=GREEN, lw=3, clip_on=False))

    colours = [GREEN if each == TRUE_CLASS else GREY for each in classes]
    axes["matches"].bar_label(axes["matches"].barh(classes + 0.5, matching_bits, color=colours), padding=3)
    axes["matches"].set(xticks=[], yticks=[], xlim=(0, 16), ylim=(len(classes), 0), xlabel="Bits that match")
    axes["matches"].set_title(f"3. The best match is still {TRUE_CLASS}", loc="left")

    for each in axes.values():
        each.spines[:].set_visible(False)
        each.tick_params(length=0)
    figure.savefig(ROOT / "docs/images/output-code.png", dpi=110)


if __name__ == "__main__":
    main()

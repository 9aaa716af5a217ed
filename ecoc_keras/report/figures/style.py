"""The colours and the layouts that all figures share, and saving a figure."""

import math
import string
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ecoc_keras import files
from ecoc_keras.drawing import wrapped
from ecoc_keras.progress import say
from ecoc_keras.report.figures.plot_data import PlotData

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BLUE, RED, GREEN, PINK, ORANGE, LIGHT_BLUE, BLACK, GREY = COLOURS


def letter(index: int) -> str:
    """Return a panel's letter: "a" to "z", and then "aa", "ab" and so on."""
    return (letter(index // 26 - 1) if index >= 26 else "") + string.ascii_lowercase[index % 26]


def add_caption(figure: Figure, text: str) -> None:
    characters_per_inch = 16.5
    figure.supxlabel(wrapped(text, int(figure.get_figwidth() * characters_per_inch)), fontsize=7.5, x=0.01, ha="left")


def side_by_side(runs: Sequence[PlotData], draw: Callable[[Axes, PlotData], None], caption: str) -> Figure | None:
    """Return a figure with a panel for each run, which `draw` fills. Without runs, return None."""
    if not runs:
        return None
    columns = 2 if len(runs) == 4 else min(3, len(runs))
    rows = math.ceil(len(runs) / columns)
    figure = Figure((max(4.2, 3.1 * columns), 2.6 * rows + 0.7), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(runs))]
    for index, (axes, data) in enumerate(zip(panels, runs, strict=True)):
        axes.set_title(wrapped(f"({letter(index)}) {data.name}", 44), loc="left")
        draw(axes, data)
    add_caption(figure, caption)
    return figure


def overlay(
    runs: Sequence[PlotData],
    panels: dict[str, list[Any]],
    draw: Callable[[Axes, str, Any, dict[str, Any]], None],
    caption: str,
) -> Figure | None:
    """Return a figure in which the runs share their axes, or None if fewer than two runs have a line.

    Args:
        runs: The runs. A run's place among them decides its line style, which is thus the same in every overlay.
        panels: By each panel's title, the points of each run's line. They are empty or None if a run has no such line.
        draw: Draws one line, given the axes, the panel's title, the points and the line's style.
        caption: The text under the figure.
    """
    panels = {title: lines for title, lines in panels.items() if any(lines)}
    shown = [index for index in range(len(runs)) if any(lines[index] for lines in panels.values())]
    if len(shown) < 2:
        return None
    figure = Figure((3.3 * len(panels) + 2.3, max(3.2, 0.2 * len(shown) + 0.8)), layout="constrained")
    for place, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), place + 1)
        axes.set_title(f"({letter(place)}) {title}" if len(panels) > 1 else title, loc="left")
        for index, points in enumerate(lines):
            if points:
                draw(axes, title, points, _line_style(index))
    # The names are set afterwards, because Matplotlib would leave out a run whose name starts with an underscore.
    samples = [Line2D([], [], ms=3.5, **_line_style(index)) for index in shown]
    legend = figure.legend(samples, ["run"] * len(shown), loc="outside right upper")
    for text, index in zip(legend.get_texts(), shown, strict=True):
        text.set_text(wrapped(runs[index].name, 34))
    add_caption(figure, caption)
    return figure


def _line_style(index: int) -> dict[str, Any]:
    """Return the style of a run's line. Eight runs differ by colour and marker, and further ones by their dashes."""
    return {
        "color": COLOURS[index % 8],
        "linestyle": ("-", "--", ":", "-.")[index // 8 % 4],
        "marker": "os^vD<>p"[index % 8],
    }


def save(figure: Figure, folder: Path, name: str, *, caption: bool = True) -> list[Path]:
    """Write a figure as PNG and as PDF, with or without its caption, and return the two paths."""
    if not caption:
        figure.supxlabel("")
    paths = [folder / f"{name}.{extension}" for extension in ("png", "pdf")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for path in paths:
            with files.replacing(path) as temporary:
                figure.savefig(temporary, dpi=200, facecolor="white", bbox_inches=None if caption else "tight")
    if any("Glyph" in str(warning.message) for warning in caught):
        say(f"{paths[0]}: no installed font has all the characters of the names. Install the Noto Sans fonts.")
    return paths

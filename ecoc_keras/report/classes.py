"""Each class's figures and the confusion matrix, so that an average can't hide a class that fails."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from ecoc_keras.report.formats import Cell, as_text

_MOST_LINES = 12


def describe_classes(row: Mapping[str, Any]) -> str:
    """With many classes, the worst ones, and what each is most often taken for."""
    if not row["classes"]:
        return ""
    figures, names, counts = row["classes"], row["confusion"]["class_names"], np.array(row["confusion"]["counts"])
    few = len(names) <= _MOST_LINES
    shown = list(figures) if few else sorted(figures, key=lambda name: figures[name]["accuracy"])[:_MOST_LINES]
    titles = ["Class", "Images", "Right", "95% interval", "Precision"]
    titles += [f"as {name}" for name in names] if few else ["Most often taken for"]
    grid: list[list[Cell]] = [[[title] for title in titles]]
    for name in shown:
        figure, own = figures[name], counts[names.index(name)]
        wrong = np.where(np.array(names) == name, 0, own)
        taken_for = map(str, own) if few else [f"{names[wrong.argmax()]} ({wrong.max()})" if wrong.any() else ""]
        precision = "" if figure["precision"] is None else f"{figure['precision']:.1%}"
        interval = "{:.0%} to {:.0%}".format(*figure["interval"])
        cells = [name, f"{figure['examples']:,}", f"{figure['accuracy']:.1%}", interval, precision, *taken_for]
        grid.append([[cell] for cell in cells])
    mean = statistics.fmean(figure["accuracy"] for figure in figures.values())
    rest = "" if few else f" These are the worst {len(shown)} of {len(figures)}; --json has all, and the matrix."
    note = f"Mean over classes: {mean:.1%}. Precision: the share of a class's predictions that are right.{rest}"
    return as_text(grid, [note])

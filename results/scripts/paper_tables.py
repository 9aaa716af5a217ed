"""The paper's two tables, and what each of the scripts' attack conventions changes."""

import math
from itertools import product
from typing import Any

import numpy as np

from cells import gain_in_points, grid
from ecoc_keras import workflows
from ecoc_keras.attacks.paper.base import as_reported
from ecoc_keras.attacks.paper.noise import CONFIDENT
from ecoc_keras.report.published import PUBLISHED_COLUMNS, published_for
from ecoc_keras.report.table import column_titles, percent, sample_sizes
from ecoc_keras.store.results import Result
from kept import CIFAR10, MADRY, PLAIN, kept_runs, stored

_COLUMNS = (*PUBLISHED_COLUMNS, "robust")
_TITLES = [column_titles()[column] for column in _COLUMNS]
_REPRODUCED = ("TanhEns16", "Tanh16")


def _mnist_runs(model: str) -> list[str]:
    names = (f"mnist-{model.lower()}{ending}" for ending in ("-released", "", "-quick"))
    return [MADRY] if model == "Madry" else [name for name in names if name in kept_runs()]


IN_THE_TABLES = [*(name for model in (*PLAIN, "Madry") for name in _mnist_runs(model)), *CIFAR10.values()]


def _row(name: str, **options: Any) -> Any:
    return {**workflows.rows(kept_runs()[name], **options)[0], "certified": None}


def _figures(row: Any) -> list[str]:
    return [percent(row[column]) if row[column] else "" for column in _COLUMNS]


def mnist_table() -> str:
    body, shown = [], []
    for model in (*PLAIN, "Madry"):
        rows, lines = [_row(name) for name in _mnist_runs(model)], []
        if theirs := published_for(rows[0]):
            lines.append(["the poster", "", *(f"{100 * theirs[c]:.{1 + (c == 'benign')}f}" for c in theirs), ""])
        for row in rows:
            network, epochs = row["settings"]["architecture"], row["settings"]["epochs"]
            if network == "released" and (by_scripts := _row(row["run"], protocol="released"))["pgd"]:
                lines.append([f"{network}, the scripts' attacks", epochs, *_figures(by_scripts)])
            lines.append([network, epochs, *_figures(row)])
        body += [["" if index else model, *line] for index, line in enumerate(lines)]
        shown += rows
    return f"{grid(['Model', 'Network', 'Epochs', *_TITLES], body)}\n\n{sample_sizes(shown)}"


def cifar10_table() -> str:
    rows = [_row(name) for name in CIFAR10.values()]
    return f"{grid(['Model', *_TITLES], [[row['model'], *_figures(row)] for row in rows])}\n\n{sample_sizes(rows)}"


def _held(result: Result) -> np.ndarray:
    """For each example, whether it counts towards the column's figure."""
    outcomes = as_reported(result.outcomes)
    held = outcomes["confidence"] < CONFIDENT if result.kind == "random" else outcomes["correct"]
    assert math.isclose(held.mean(), result.accuracy), result.path
    return held


def conventions() -> str:
    body = []
    for model, kind in product(_REPRODUCED, ("pgd", "random", "noise")):
        run = stored(f"mnist-{model.lower()}-released")
        usual = run.chosen[kind]
        assert usual is not None
        lines = []
        for result in run.results.at(kind, "linf", run.results.subject.eps):
            if changes := {name: value for name, value in run.results.departures(result).items() if value is not None}:
                gain = gain_in_points(_held(result), _held(usual)[: result.examples], 1)
                options = " ".join(_option(name, value) for name, value in changes.items())
                lines.append((len(changes), [model, column_titles()[kind], options, gain, f"{result.examples:,}"]))
        body += [line for _, line in sorted(lines)]
    return grid(["Model", "Column", "Convention", "Change in points (95% interval)", "Examples"], body)


def _option(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    return f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag} {value:.3g}"


TABLES = (mnist_table, cifar10_table, conventions)

"""The paper's two tables, and what each of the scripts' attack conventions changes."""

import math
from itertools import product
from typing import Any

import numpy as np

from cells import gain_in_points, grid
from ecoc_keras.attacks.paper.base import as_reported
from ecoc_keras.attacks.paper.noise import CONFIDENT
from ecoc_keras.report.accuracy_tables import column_titles, percent, sample_sizes
from ecoc_keras.report.published import PUBLISHED_COLUMNS
from ecoc_keras.report.table import table_rows
from ecoc_keras.store.results import Result
from kept import CIFAR10, PLAIN, kept_runs, stored
from poster import POSTER_RUNS

_COLUMNS = (*PUBLISHED_COLUMNS, "robust")
_TITLES = [column_titles()[column] for column in _COLUMNS]
_REPRODUCED = ("TanhEns16", "Tanh16")
# These MNIST runs have the networks of the paper's supplement. They are in the order of the table's rows.
_SUPPLEMENT = [
    name
    for model in PLAIN
    for name in (f"mnist-{model.lower()}", f"mnist-{model.lower()}-quick")
    if name in kept_runs()
]
IN_THE_TABLES = [*POSTER_RUNS.values(), *_SUPPLEMENT, *CIFAR10.values()]


def _row(name: str) -> Any:
    """Return a run's row without its certified accuracy, for which the paper's tables have no column."""
    return {**table_rows(kept_runs()[name])[0], "certified": None}


def _figures(row: Any) -> list[str]:
    return [percent(row[column]) if row[column] else "" for column in _COLUMNS]


def mnist_table() -> str:
    rows = [_row(name) for name in _SUPPLEMENT]
    body = [[row["model"], row["settings"]["epochs"], *_figures(row)] for row in rows]
    return f"{grid(['Model', 'Epochs', *_TITLES], body)}\n\n{sample_sizes(rows)}"


def cifar10_table() -> str:
    rows = [_row(name) for name in CIFAR10.values()]
    return f"{grid(['Model', *_TITLES], [[row['model'], *_figures(row)] for row in rows])}\n\n{sample_sizes(rows)}"


def _in_models_favour(result: Result) -> np.ndarray:
    """Return, for each example, whether it counts in the model's favour in the result's figure."""
    outcomes = as_reported(result.outcomes)
    held = outcomes["confidence"] < CONFIDENT if result.kind == "random" else outcomes["correct"]
    assert math.isclose(held.mean(), result.accuracy), result.path
    return held


def conventions() -> str:
    """Return the table of how each attack convention of the authors' scripts changes a figure."""
    body = []
    for model, kind in product(_REPRODUCED, ("pgd", "random", "noise")):
        run = stored(f"mnist-{model.lower()}-released")
        usual = run.chosen[kind]
        assert usual is not None
        lines = []
        for result in run.results.at(kind, "linf", run.results.subject.eps):
            if changes := {name: value for name, value in run.results.departures(result).items() if value is not None}:
                gain = gain_in_points(_in_models_favour(result), _in_models_favour(usual)[: result.examples], 1)
                options = " ".join(_option(name, value) for name, value in changes.items())
                lines.append((len(changes), [model, column_titles()[kind], options, gain, f"{result.examples:,}"]))
        body += [line for _, line in sorted(lines)]
    return grid(["Model", "Column", "Convention", "Change in points (95% interval)", "Examples"], body)


def _option(name: str, value: Any) -> str:
    """Return the command-line option that gives a setting this value."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {value:.3g}"


TABLES = (mnist_table, cifar10_table, conventions)

"""What an experiment found: a row for each run, and the mean and spread of each figure over seeds."""

import statistics
from dataclasses import dataclass
from typing import Any

from ecoc_keras.errors import unknown
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.rows import flat_settings
from ecoc_keras.experiments.experiment_file import PlannedRun
from ecoc_keras.measurement.base import Summary
from ecoc_keras.report.formats import FORMATS, GRID_FORMATS, Cell, as_tidy_csv
from ecoc_keras.store.runs import Run

# Runs that differ only in these keys are averaged together.
_IGNORED_IN_AVERAGES = ("seed", "name", "data_dir")
_LEGEND = (
    "Each figure is the mean over seeds ± the standard deviation, with shares in per cent. --format csv lists each run."
)


@dataclass(frozen=True)
class MeasuredRun:
    """A finished run of an experiment, with what the file asked for and its `figures` by column."""

    planned: PlannedRun
    run: Run
    figures: dict[str, Summary]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in the file that it shares with the same run under other seeds."""
        return {key: value for key, value in self.planned.written.items() if key not in _IGNORED_IN_AVERAGES}

    @property
    def row(self) -> dict[str, Any]:
        """The run as one row of a CSV file: its settings, and each figure with its sample size and other numbers."""
        record = self.run.facts
        row: dict[str, Any] = {
            "run": self.run.name,
            "dataset": record.data.name,
            "model": record.settings.model,
            "recipe": record.settings.recipe,
            "seed": record.seed,
            **flat_settings(self.run),
            "parameters": record.parameters,
            "code_distance": self.run.code.min_distance,
        }
        for column, figure in self.figures.items():
            row |= {column: _value(figure), f"{column}_n": figure["examples"]}
            row |= {f"{column}_{name}": value for name, value in figure.get("row_entries", {}).items()}
        if notes := caveats(self.run):
            row["notes"] = " ".join(notes)
        return row


@dataclass(frozen=True)
class ExperimentResults:
    """What `experiment` returns.

    Attributes:
        measured_runs: Each finished run with its figures, in the order of the file.
        failures: The error message for each run whose training or measurement failed, by the run's name.
        unfinished: The names of the runs that weren't finished when the time was up.
    """

    measured_runs: list[MeasuredRun]
    failures: dict[str, str]
    unfinished: list[str]

    @property
    def runs(self) -> list[Run]:
        """The finished runs."""
        return [each.run for each in self.measured_runs]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A flat dictionary for each run, with its settings and figures. A figure's sample size is under `TITLE_n`."""
        return [each.row for each in self.measured_runs]

    @property
    def summary(self) -> list[dict[str, Any]]:
        """A dictionary for each group of runs that differ only in their seed, with `settings`, `seeds` and `figures`.

        Each figure has its `mean`, its standard deviation `sd`, which is None for a single run, and the count `n`.
        """
        groups: dict[str, list[MeasuredRun]] = {}
        for each in self.measured_runs:
            groups.setdefault(repr(sorted(each.settings.items())), []).append(each)
        return [
            {
                "settings": group[0].settings,
                "seeds": [each.run.facts.seed for each in group],
                "figures": _means_and_deviations(group),
            }
            for group in groups.values()
        ]

    def table(self, format: str = "text") -> str:
        """Return the `summary` as a table, in any format of the `table` command. "csv" gives the `rows` instead."""
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        if format == "csv":
            return as_tidy_csv(self.rows)
        groups = self.summary
        keys = list(dict.fromkeys(key for group in groups for key in group["settings"]))
        varied = [key for key in keys if key == "model" or len({str(g["settings"].get(key)) for g in groups}) > 1]
        columns = list(dict.fromkeys(column for group in groups for column in group["figures"]))
        lines: list[list[Cell]] = [[[title] for title in (*varied, "seeds", *columns)]]
        for group in groups:
            settings = ([str(group["settings"].get(key, ""))] for key in varied)
            figures = (_cell(group["figures"].get(column), len(group["seeds"])) for column in columns)
            lines.append([*settings, [str(len(group["seeds"]))], *figures])
        notes = [f"{run.name}: {caveat}" for run in self.runs for caveat in caveats(run)]
        failures = [f"{name} failed: {reason}" for name, reason in self.failures.items()]
        return GRID_FORMATS[format](lines, [_LEGEND, *notes, *failures])


def _value(figure: Summary) -> float:
    return figure["count"] if "count" in figure else figure["accuracy"]


def _means_and_deviations(group: list[MeasuredRun]) -> dict[str, dict[str, Any]]:
    """Return the mean and spread over these runs of each figure that any of them has."""
    columns: dict[str, list[Summary]] = {}
    for run in group:
        for column, figure in run.figures.items():
            columns.setdefault(column, []).append(figure)
    summaries: dict[str, dict[str, Any]] = {}
    for column, figures in columns.items():
        values = list(map(_value, figures))
        deviation = statistics.stdev(values) if len(values) > 1 else None
        summaries[column] = {"mean": statistics.fmean(values), "sd": deviation, "n": len(values)}
        if "count" in figures[0]:
            summaries[column] |= {"is_count": True, "is_lower_bound": any(each["is_lower_bound"] for each in figures)}
    return summaries


def _cell(figure: dict[str, Any] | None, seeds: int) -> Cell:
    """Return a figure as "mean ± deviation". If some of the seeds lack it, say how many have it."""
    if figure is None:
        return []
    scale, decimals = (1, 0) if figure.get("is_count") else (100, 2)
    numbers = " ± ".join(f"{scale * figure[key]:.{decimals}f}" for key in ("mean", "sd") if figure[key] is not None)
    count = "" if figure["n"] == seeds else f" ({figure['n']} seeds)"
    return [f"{'over ' if figure.get('is_lower_bound') else ''}{numbers}{count}"]

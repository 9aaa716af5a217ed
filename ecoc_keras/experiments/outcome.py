"""An experiment's figures: a row for each run, and their mean and spread over seeds."""

import statistics
from dataclasses import dataclass
from typing import Any

from ecoc_keras.errors import unknown
from ecoc_keras.evaluation.notes import caveats
from ecoc_keras.evaluation.rows import flat_settings
from ecoc_keras.experiments.grid import Entry
from ecoc_keras.measurement.base import Summary
from ecoc_keras.report.formats import FORMATS, GRID_FORMATS, Cell, as_tidy_csv
from ecoc_keras.store.runs import Run

_NOT_SETTINGS = ("seed", "name", "data_dir")
_LEGEND = "Per cent: the mean over seeds, ± their standard deviation. --format csv has each run, and the sample sizes."


@dataclass(frozen=True)
class Trial:
    entry: Entry
    run: Run
    figures: dict[str, Summary]

    @property
    def setting(self) -> dict[str, Any]:
        """What it shares with the same run under other seeds."""
        return {key: value for key, value in self.entry.written.items() if key not in _NOT_SETTINGS}

    @property
    def row(self) -> dict[str, Any]:
        facts = self.run.facts
        row: dict[str, Any] = {"run": self.run.name, "dataset": facts.data.name, "model": facts.settings.model}
        row |= {"recipe": facts.settings.recipe, "seed": facts.seed, **flat_settings(self.run)}
        row["parameters"] = facts.parameters
        for column, figure in self.figures.items():
            row |= {column: figure["accuracy"], f"{column}_n": figure["examples"]}
        return row | ({"notes": " ".join(warnings)} if (warnings := caveats(self.run)) else {})


@dataclass(frozen=True)
class Outcome:
    trials: list[Trial]
    failures: dict[str, str]
    unfinished: list[str]

    @property
    def runs(self) -> list[Run]:
        return [trial.run for trial in self.trials]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [trial.row for trial in self.trials]

    @property
    def summary(self) -> list[dict[str, Any]]:
        """For each setting, its `seeds`, and each figure's `mean` and `sd`. One seed has no `sd`."""
        groups: dict[str, list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(repr(sorted(trial.setting.items())), []).append(trial)
        return [
            {"settings": group[0].setting, "seeds": [t.run.facts.seed for t in group], "figures": _spreads(group)}
            for group in groups.values()
        ]

    def table(self, format: str = "text") -> str:
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        if format == "csv":
            return as_tidy_csv(self.rows)
        groups = self.summary
        keys = list(dict.fromkeys(key for group in groups for key in group["settings"]))
        varied = [key for key in keys if key == "model" or len({str(g["settings"].get(key)) for g in groups}) > 1]
        columns = list(dict.fromkeys(column for group in groups for column in group["figures"]))
        grid: list[list[Cell]] = [[[title] for title in (*varied, "seeds", *columns)]]
        for group in groups:
            settings = ([str(group["settings"].get(key, ""))] for key in varied)
            figures = (_cell(group["figures"].get(column), len(group["seeds"])) for column in columns)
            grid.append([*settings, [str(len(group["seeds"]))], *figures])
        warnings = [f"{run.name}: {caveat}" for run in self.runs for caveat in caveats(run)]
        failures = [f"{name} failed: {why}" for name, why in self.failures.items()]
        return GRID_FORMATS[format](grid, [_LEGEND, *warnings, *failures])


def _spreads(group: list[Trial]) -> dict[str, dict[str, Any]]:
    values: dict[str, list[float]] = {}
    for column, figure in (item for trial in group for item in trial.figures.items()):
        values.setdefault(column, []).append(figure["accuracy"])
    return {
        column: {
            "mean": statistics.fmean(each),
            "sd": statistics.stdev(each) if len(each) > 1 else None,
            "n": len(each),
        }
        for column, each in values.items()
    }


def _cell(spread: dict[str, Any] | None, seeds: int) -> Cell:
    if spread is None:
        return []
    deviation = "" if spread["sd"] is None else f" ± {100 * spread['sd']:.2f}"
    return [f"{100 * spread['mean']:.2f}{deviation}" + ("" if spread["n"] == seeds else f" ({spread['n']} seeds)")]

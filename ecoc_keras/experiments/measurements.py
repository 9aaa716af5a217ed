"""The [[measure]] tables of an experiment file: making each measurement, and the columns that it adds to a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.adaptive.attack import EffortLevel
from ecoc_keras.attacks.region import Norm
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.evaluation import evaluating
from ecoc_keras.evaluation.catalog import known_measurements, table_columns
from ecoc_keras.evaluation.probabilities import Probabilities, other_data_label
from ecoc_keras.evaluation.rows import summarise
from ecoc_keras.evaluation.run_results import RunResults, class_of
from ecoc_keras.measurement.base import Request, Summary
from ecoc_keras.measurement.benign import Benign, OutOfDistribution
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.settings import Amount, Count, PathLike, Settings, Whole
from ecoc_keras.store.results import Result

type TomlTable = dict[str, Any]

_EVALUATE = "evaluate"  # In an experiment file, this name stands for all the measurements of `evaluate`.
# These settings appear in a column's title only where two measurements differ in nothing else.
_RARELY_IN_TITLES = ("examples", "seed", "only", "skip", "sweep", "data_dir", "ood", "ood_dir")


class _SampleOptions(Settings):
    """The settings that every measurement takes, which choose its sample of test images."""

    examples: Count | None = None
    seed: Whole = 0


class _EvaluateOptions(_SampleOptions):
    """The options of `evaluate` that an experiment file may give."""

    eps: Amount | None = None
    norm: Norm = "linf"
    only: str | list[str] = []  # noqa: RUF012
    skip: str | list[str] = []  # noqa: RUF012
    sweep: bool = False
    effort: EffortLevel = "standard"
    protocol: PaperProtocol = "supplement"
    ood: str | None = None
    ood_dir: str | None = None

    @classmethod
    def title(cls) -> str:
        return _EVALUATE


@dataclass(frozen=True)
class PlannedMeasurement:
    """One measurement that an experiment file asks for, or a whole evaluation.

    Attributes:
        name: The measurement's name, or "evaluate".
        suffix: The settings that follow the name in the titles of its columns, such as " eps=0.1".
        options: Its settings.
    """

    name: str
    suffix: str
    options: TomlTable

    @classmethod
    def of(cls, written: TomlTable, resolved: TomlTable, others: Sequence[TomlTable] = ()) -> PlannedMeasurement:
        """Check one [[measure]] table that has no lists left in it.

        Args:
            written: The table as the file has it.
            resolved: The same table with absolute paths.
            others: All tables of the same run, from which this one's columns must be told apart.
        """
        name = written.get("name")
        if not isinstance(name, str):
            names = ", ".join([_EVALUATE, *known_measurements()])
            raise EcocError(f"Each [[measure]] needs a name in quotes. Choose from: {names}.")
        options = {key: value for key, value in resolved.items() if key != "name"}
        planned = cls(name.lower(), _title_suffix(written, others), options)
        # Wrong settings raise their errors here, before any run is trained.
        if planned.name == _EVALUATE:
            given = _EvaluateOptions(**options)
            evaluating.chosen_measurements(given.only, given.skip, given.norm)
        else:
            planned.request()
        return planned

    def request(self, data_dir: PathLike | None = None) -> Request:
        """Return the request for a single measurement. `data_dir` is passed on if it reads a data set of its own."""
        options = dict(self.options)
        sample = _SampleOptions(**{key: options.pop(key) for key in _SampleOptions.model_fields if key in options})
        known = known_measurements()
        if self.name not in known:
            raise unknown("measurement", self.name, [_EVALUATE, *known])
        if "data_dir" in known[self.name].model_fields:
            options.setdefault("data_dir", data_dir)
        return Request(known[self.name].from_options(options), sample.examples, sample.seed)

    def make(self, subject: Subject, placement: Placement, data_dir: PathLike | None) -> None:
        """Make the measurement, unless its result is stored already."""
        if self.name != _EVALUATE:
            measure(subject, self.request(data_dir), placement)
            return
        options = dict(_EvaluateOptions(**self.options)) | dict(placement)
        row = evaluating.evaluate(subject, data_dir=data_dir, **options)
        for note in row["notes"]:
            say(f"{row['run']}: {note}")

    def figures(self, subject: Subject, data_dir: PathLike | None) -> dict[str, Summary]:
        """Return the stored accuracies of this measurement, by the titles of their columns in the experiment's table.

        Call this once all of the run's measurements are made, since every attack counts in the robust accuracy.
        """
        found = self._row_summaries(subject) if self.name == _EVALUATE else self._single_summary(subject, data_dir)
        return {f"{column}{self.suffix}": summary for column, summary in found.items()}

    def _row_summaries(self, subject: Subject) -> dict[str, Summary]:
        """Return the accuracies that `evaluate` has stored for the model, by their columns in the table."""
        given = _EvaluateOptions(**self.options)
        row: Any = summarise(subject, given.norm, given.eps, given.protocol)
        figures = {column.key: row[column.key] for column in table_columns().values()} | row["other_measurements"]
        # Every run has a benign column already. Only the released protocol, with its own decoder, adds another.
        if given.protocol != "released":
            del figures[Benign.name]
        chosen = RunResults(subject, given.protocol).chosen(given.norm, row["eps"])
        results = {column.key: chosen[kind] for kind, column in table_columns().items()}
        return {column: _with_row_entries(figure, results.get(column)) for column, figure in figures.items() if figure}

    def _single_summary(self, subject: Subject, data_dir: PathLike | None) -> dict[str, Summary]:
        """Return this measurement's stored accuracy by its column. For out-of-distribution data, an AUROC stands in."""
        result, results = measure(subject, self.request(data_dir)), RunResults(subject)
        if result.kind == OutOfDistribution.name:
            probabilities = Probabilities(results, results.chosen("linf", subject.eps))
            separation = probabilities.separation()[other_data_label(result)]
            return {"auroc": {"accuracy": separation["auroc"], "examples": result.examples}}
        columns = table_columns()
        if results.is_full_cascade(result):
            return {columns[self.name].key: _with_row_entries(results.robust_accuracy(result), result)}
        # An adaptive attack below its default strength gives no robust accuracy, so it doesn't go under that title.
        has_column = self.name in columns and result.kind != Adaptive.name
        figure = _with_row_entries(class_of(result).figure(result.record), result)
        return {columns[self.name].key if has_column else self.name: figure}


def _with_row_entries(figure: Summary, result: Result | None) -> Summary:
    """Return a figure together with the further numbers that its result adds to an experiment's rows."""
    return figure | {"row_entries": class_of(result).row_entries(result) if result else {}}


def _title_suffix(table: TomlTable, others: Sequence[TomlTable]) -> str:
    """Return the settings to show in a column's title, which are enough to tell it from those of the other tables."""

    def always_shown(table: TomlTable) -> TomlTable:
        return {key: value for key, value in table.items() if key not in _RARELY_IN_TITLES}

    shown = always_shown(table)
    alike = [other for other in others if always_shown(other) == shown]
    for key in _RARELY_IN_TITLES:
        if key in table and any(other.get(key) != table[key] for other in alike):
            shown[key] = table[key]
    return "".join(f" {key}={value}" for key, value in shown.items() if key != "name")

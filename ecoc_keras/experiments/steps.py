"""The measurements of an experiment, and the figures that each adds to a run's row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.adaptive.attack import Level
from ecoc_keras.attacks.region import Norm
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.evaluation import evaluating
from ecoc_keras.evaluation.measuring import known_measurements, table_columns
from ecoc_keras.evaluation.probabilities import Probabilities, other_data_label
from ecoc_keras.evaluation.rows import summarise
from ecoc_keras.evaluation.run_results import RunResults
from ecoc_keras.measurement.base import Request, Summary
from ecoc_keras.measurement.benign import Benign, OutOfDistribution
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.settings import Amount, Count, Settings, Whole

_EVALUATE = "evaluate"  # In an experiment file, this name stands for all the measurements of `evaluate`.
# These settings appear in a column's title only where two measurements differ in nothing else.
_RARELY_IN_TITLES = ("examples", "seed", "only", "skip", "sweep", "data_dir", "ood", "ood_dir")


class _Sample(Settings):
    examples: Count | None = None
    seed: Whole = 0


class _Evaluation(_Sample):
    eps: Amount | None = None
    norm: Norm = "linf"
    only: str | list[str] = []  # noqa: RUF012
    skip: str | list[str] = []  # noqa: RUF012
    sweep: bool = False
    effort: Level = "standard"
    protocol: Protocol = "supplement"
    ood: str | None = None
    ood_dir: str | None = None

    @classmethod
    def title(cls) -> str:
        return "evaluate"


def _titled(written: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if key not in _RARELY_IN_TITLES}


@dataclass(frozen=True)
class Step:
    name: str
    suffix: str  # the settings that tell its columns from those of other steps
    options: dict[str, Any]

    @classmethod
    def of(cls, written: dict[str, Any], located: dict[str, Any], others: Sequence[dict[str, Any]] = ()) -> Step:
        """`written` is the file's table, `located` has its paths resolved, and `others` are the run's other tables."""
        if not isinstance(name := written.get("name"), str):
            raise EcocError('Each [[measure]] needs a name, such as "evaluate", "certify" or "pgd".')
        twins = [other for other in others if _titled(other) == _titled(written)]
        differing = [key for key in _RARELY_IN_TITLES if any(twin.get(key) != written.get(key) for twin in twins)]
        shown = _titled(written) | {key: written[key] for key in differing if key in written}
        suffix = "".join(f" {key}={value}" for key, value in shown.items() if key != "name")
        step = cls(name.lower(), suffix, {key: value for key, value in located.items() if key != "name"})
        if step.name == _EVALUATE:
            given = _Evaluation(**step.options)
            evaluating.chosen_measurements(given.only, given.skip, given.norm)
        else:
            step.request()
        return step

    def request(self, data_dir: Any = None) -> Request:
        options = dict(self.options)
        sample = _Sample(**{key: options.pop(key) for key in _Sample.model_fields if key in options})
        if self.name not in (known := known_measurements()):
            raise unknown("measurement", self.name, [_EVALUATE, *known])
        if "data_dir" in known[self.name].model_fields:
            options.setdefault("data_dir", data_dir)
        return Request(known[self.name].from_options(options), sample.examples, sample.seed)

    def make(self, subject: Subject, placement: Placement, data_dir: Any) -> None:
        if self.name == _EVALUATE:
            row = evaluating.evaluate(
                subject, data_dir=data_dir, **dict(_Evaluation(**self.options)), **dict(placement)
            )
            for note in row["notes"]:
                say(f"{row['run']}: {note}")
        else:
            measure(subject, self.request(data_dir), placement)

    def figures(self, subject: Subject, data_dir: Any) -> dict[str, Summary]:
        """By column, from what is stored. Read after all steps are made, so that every attack counts in `robust`."""
        if self.name == _EVALUATE:
            given = _Evaluation(**self.options)
            row: Any = summarise(subject, given.norm, given.eps, given.protocol)
            figures = {column.key: row[column.key] for column in table_columns().values()} | row["other_measurements"]
            if given.protocol != "released":
                del figures[Benign.name]  # Every run has that column already.
            return {f"{key}{self.suffix}": figure for key, figure in figures.items() if figure}
        result, results = measure(subject, self.request(data_dir)), RunResults(subject)
        if result.kind == OutOfDistribution.name:
            probabilities = Probabilities(results, results.chosen("linf", subject.eps))
            separation = probabilities.separation()[other_data_label(result)]
            return {f"auroc{self.suffix}": {"accuracy": separation["auroc"], "examples": result.examples}}
        column = table_columns().get(self.name)
        if result.kind == Adaptive.name and not results.is_full_cascade(result):
            column = None  # A shortened cascade doesn't give a robust accuracy.
        figure = results.robust_accuracy(result) if results.is_full_cascade(result) else result.record
        return {f"{column.key if column else self.name}{self.suffix}": figure}

"""The measurements of an experiment, and the figures that each adds to a run's row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ecoc_keras.attacks.adaptive.attack import Level
from ecoc_keras.attacks.base import Perturbation
from ecoc_keras.attacks.region import Norm
from ecoc_keras.errors import EcocError, unknown
from ecoc_keras.evaluation import evaluating
from ecoc_keras.evaluation.findings import Findings
from ecoc_keras.evaluation.measuring import DEFAULT_METHOD, find_attack, find_certifier
from ecoc_keras.evaluation.rows import Figure, summarise
from ecoc_keras.faults.weights import LostMember, WeightNoise
from ecoc_keras.measurement.batches import Request
from ecoc_keras.measurement.benign import Benign, OutOfDistribution, Redecoded
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.running import measure
from ecoc_keras.measurement.statistics import auroc
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.parallel.executors import Placement
from ecoc_keras.progress import say
from ecoc_keras.report.table import ACCURACY_TITLES
from ecoc_keras.settings import Amount, Count, Settings, Whole

_DAMAGE = {kind.name: kind for kind in (LostMember, WeightNoise)}
# These settings appear in a column's title only where two measurements differ in nothing else.
_RARELY_IN_TITLES = ("examples", "seed", "skip", "sweep", "data_dir", "ood", "ood_dir")


class _Sample(Settings):
    examples: Count | None = None
    seed: Whole = 0


class _Evaluation(_Sample):
    eps: Amount | None = None
    norm: Norm = "linf"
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
    def of(cls, written: dict[str, Any], located: dict[str, Any], others: Sequence[dict[str, Any]] = ()) -> "Step":
        """`written` is the file's table, `located` has its paths resolved, and `others` are the run's other tables."""
        if not isinstance(name := written.get("name"), str):
            raise EcocError('Each [[measure]] needs a name, such as "evaluate", "certify" or "pgd".')
        twins = [other for other in others if _titled(other) == _titled(written)]
        differing = [key for key in _RARELY_IN_TITLES if any(twin.get(key) != written.get(key) for twin in twins)]
        shown = _titled(written) | {key: written[key] for key in differing if key in written}
        suffix = "".join(f" {key}={value}" for key, value in shown.items() if key != "name")
        step = cls(name.lower(), suffix, {key: value for key, value in located.items() if key != "name"})
        if step.name == "evaluate":
            evaluating.skipped_parts(_Evaluation(**step.options).skip)
        else:
            step.request()
        return step

    def request(self, data_dir: Any = None) -> Request:
        options = dict(self.options)
        sample = _Sample(**{key: options.pop(key) for key in _Sample.model_fields if key in options})
        if self.name == Benign.name:
            return Request(Redecoded(**options) if options else Benign())
        if self.name == OutOfDistribution.name:
            return Request(OutOfDistribution(**{"data_dir": data_dir} | options))
        if self.name in _DAMAGE:
            return Request(_DAMAGE[self.name](**options), sample.examples, sample.seed)
        if self.name == "certify":
            return Request(find_certifier(options.pop("method", DEFAULT_METHOD), options), sample.examples, sample.seed)
        if self.name not in Perturbation.known():
            raise unknown(
                "measurement", self.name, ["evaluate", "certify", "benign", "ood", *_DAMAGE, *Perturbation.known()]
            )
        return Request(find_attack(self.name, options), sample.examples, sample.seed)

    def make(self, subject: Subject, placement: Placement, data_dir: Any) -> None:
        if self.name == "evaluate":
            row = evaluating.evaluate(
                subject, data_dir=data_dir, **dict(_Evaluation(**self.options)), **dict(placement)
            )
            for note in row["notes"]:
                say(f"{row['run']}: {note}")
        else:
            measure(subject, self.request(data_dir), placement)

    def figures(self, subject: Subject, data_dir: Any) -> dict[str, Figure]:
        """By column, from what is stored. Read after all steps are made, so that every attack counts in `robust`."""
        if self.name == "evaluate":
            given = _Evaluation(**self.options)
            row: Any = summarise(subject, given.norm, given.eps, given.protocol)
            shown = [name for name in ACCURACY_TITLES if name != "benign" or given.protocol == "released"]
            return {f"{name}{self.suffix}": row[name] for name in shown if row[name]}
        result, findings = measure(subject, self.request(data_dir)), Findings(subject)
        if self.name == OutOfDistribution.name:
            familiar = measure(subject, Request(Benign())).outcomes
            column = "own_confidence" if subject.decoder else "confidence"
            separation = auroc(familiar[column], result.outcomes[column])
            return {f"auroc{self.suffix}": {"accuracy": separation, "examples": result.examples}}
        if result.path in [each.path for each in findings.full_cascades(result.settings)]:
            return {f"robust{self.suffix}": findings.robust_accuracy(result)}
        return {f"{'certified' if self.name == 'certify' else self.name}{self.suffix}": result.record}

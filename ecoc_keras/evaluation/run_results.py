"""A model's stored results, and the choice of the one that stands for each figure.

No choice here looks at outcomes, since picking among several results by their accuracy would favour a lucky sample.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.evaluation.measuring import default_measurements, known_measurements, table_columns
from ecoc_keras.measurement.base import Measurement, Summary
from ecoc_keras.measurement.benign import Benign, Redecoded
from ecoc_keras.measurement.protocols import Protocol
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.proofs.base import RESULT_KIND, Certifier
from ecoc_keras.store.results import MODEL_PART, Result

# The result that stands for each measurement, by the measurement's name. One that hasn't been made has None.
Chosen = dict[str, Result | None]
# A stronger certifier on fewer examples than this says less than a weaker one on many.
_FAIR_SAMPLE = 100
# An adversarial image may exceed its budget by this share, through float32's rounding.
_ROUNDING = 1e-6


def class_of(result: Result) -> type[Measurement]:
    """Return the class that made a result. For a user's class that isn't imported, return its base class."""
    if result.kind == RESULT_KIND:
        return Certifier.known().get(result.settings["method"], Certifier)
    return known_measurements().get(result.kind, Measurement)


def is_outdated(result: Result) -> bool:
    """Return whether an earlier algorithm made the result, or a user's code of which the result has no record."""
    made_by = class_of(result)
    lacks_a_hash = made_by.user_code().keys() - result.facts.user_code.keys() or not result.store.has_model_code(result)
    return result.facts.revision < made_by.revision or bool(lacks_a_hash)


def is_at(result: Result, norm: str, eps: float) -> bool:
    """Return whether a result belongs in the row for this budget. One that has no budget belongs in every row."""
    settings = result.settings
    return "eps" not in settings or (settings["norm"] == norm and math.isclose(settings["eps"], eps))


def by_sample(result: Result) -> tuple[Any, ...]:
    """Return a sort key that puts the current algorithm first, then the largest sample, and then the lowest seed."""
    return is_outdated(result), -result.examples, result.settings.get("seed", 0)


def mistakes_confidence(result: Result, column: str = "confidence") -> np.ndarray:
    """Return the model's top probability on each adversarial image that turned a right answer into a wrong one."""
    outcomes = result.outcomes
    return outcomes[column][outcomes["clean_correct"] & ~outcomes["correct"]]


def _of_current_code(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """Return the results that are of the model's current code, and those that are of their measurement's too.

    Where a user's code isn't imported, the version that made the newest result counts as the current one.
    """
    hashed = sorted((each for each in results if each.facts.user_code), key=lambda each: each.path.stat().st_mtime_ns)
    newest = {part: digest for each in hashed for part, digest in each.facts.user_code.items()}
    model_code = {part: digest for part, digest in newest.items() if part.startswith(MODEL_PART)}
    results = [r for r in results if all(r.facts.user_code.get(part, d) == d for part, d in model_code.items())]
    current = {_class_name(each): class_of(each).user_code() or each.key.user_code for each in hashed}
    return results, [each for each in results if each.key.user_code == current.get(_class_name(each), {})]


def _class_name(result: Result) -> tuple[str, str | None]:
    return result.kind, result.settings.get("method") if result.kind == RESULT_KIND else None


class RunResults:
    """The results that are stored for one model. `protocol` says which of the paper's conventions to show."""

    def __init__(self, subject: Subject, protocol: Protocol = "supplement") -> None:
        self.subject, self.protocol = subject, protocol
        # An edited attack's old figure is not shown, but the mistakes that it found are real and still count.
        self._with_edited, self.all = _of_current_code(subject.store.all())

    def at(self, kind: str, norm: str, eps: float) -> list[Result]:
        """Return one measurement's results at a budget. Attacks on one class are left out, as they miss mistakes."""
        of_this_kind = (result for result in self.all if result.kind == kind and is_at(result, norm, eps))
        return [result for result in of_this_kind if "target_class" not in result.settings]

    def budgets(self) -> list[tuple[str, float]]:
        """Return the norm and eps of every budget that has a result."""
        return sorted({(each.settings["norm"], each.settings["eps"]) for each in self.all if "eps" in each.settings})

    def has_current_decoder(self, result: Result) -> bool:
        return result.settings.get("decoder") == self.subject.decoder

    def chosen(self, norm: str, eps: float) -> Chosen:
        """Return the result that stands for each measurement that has a column or that `evaluate` makes by default."""
        kinds = {*table_columns(), *(each.result_kind() for each in default_measurements())}
        own_rule = {
            Adaptive.name: self.cascade(norm, eps),
            RESULT_KIND: self.certificate(norm, eps),
            Benign.name: max(self.at(Benign.name, norm, eps), key=self.has_current_decoder, default=None),
        }
        return own_rule | {kind: self.representative(self.at(kind, norm, eps)) for kind in sorted(kinds - {*own_rule})}

    def representative(self, results: Sequence[Result]) -> Result | None:
        """Choose one of a measurement's results, preferring its default settings and then the largest sample."""

        def rank(result: Result) -> tuple[Any, ...]:
            outdated, size, seed = by_sample(result)
            return bool(self.departures(result)), outdated, size, not self.has_current_decoder(result), seed

        return min((each for each in results if not self._is_of_another_protocol(each)), key=rank, default=None)

    def departures(self, result: Result, protocol: Protocol | None = None) -> dict[str, Any]:
        """Return the settings in which a result differs from its measurement's defaults at the same budget.

        A setting that the stored result doesn't have is given as None.
        """
        defaults = self._default_settings(result, protocol)
        own = {name: result.settings.get(name) for name in class_of(result).model_fields}
        return {name: value for name, value in own.items() if value != defaults.get(name)}

    def _default_settings(self, result: Result, protocol: Protocol | None = None) -> dict[str, Any]:
        made_by = class_of(result)
        given = {name: value for name, value in result.settings.items() if name in ("norm", "eps")}
        given |= {name: result.settings.get(name, "") for name, f in made_by.model_fields.items() if f.is_required()}
        given["protocol"] = protocol or self.protocol
        fields = {name: value for name, value in given.items() if name in made_by.model_fields}
        return made_by(**fields).suited(self.subject).to_json()

    def _is_of_another_protocol(self, result: Result) -> bool:
        """A result doesn't store its protocol, so it counts for the one whose settings it departs from least."""
        distances = {protocol: len(self.departures(result, protocol)) for protocol in get_args(Protocol)}
        return distances[self.protocol] > min(distances.values())

    def redecoded(self) -> Result | None:
        """Return the benign accuracy by the protocol's decoder, if that differs from the model's own."""
        return next((each for each in self.all if each.kind == Redecoded.name and not self.departures(each)), None)

    def is_full_cascade(self, result: Result) -> bool:
        """Return whether a result may be called robust accuracy: the adaptive attack at default strength or more."""
        is_adaptive = result.kind == Adaptive.name and "target_class" not in result.settings
        return is_adaptive and Adaptive.is_full(result.settings, self._default_settings(result))

    def cascade(self, norm: str, eps: float) -> Result | None:
        """Choose the adaptive attack whose sample the robust accuracy is counted on."""
        return min(filter(self.is_full_cascade, self.at(Adaptive.name, norm, eps)), key=by_sample, default=None)

    def certificate(self, norm: str, eps: float) -> Result | None:
        """Choose the strongest certifier that had a fair sample, and then its largest sample."""

        def rank(result: Result) -> tuple[Any, ...]:
            outdated, size, seed = by_sample(result)
            method = Certifier.known().get(result.settings["method"], Certifier)
            return outdated, max(size, -_FAIR_SAMPLE), -method.strength, size, seed

        proofs = [result for result in self.at(RESULT_KIND, norm, eps) if result.facts.evidence == "proofs"]
        return min(proofs, key=rank, default=None)

    def broken(self, norm: str, eps: float) -> np.ndarray:
        """Return the indices of the test images on which any attack, old or new, found a mistake within the budget."""
        limit, found = eps * (1 + _ROUNDING), [np.empty(0, int)]
        for result in self._with_edited:
            if result.facts.evidence == "mistakes":
                outcomes = result.outcomes
                found.append(outcomes["indices"][~outcomes["correct"] & (outcomes[norm] <= limit)])
        # The default certifier attacks the examples that it can't prove, and stores only the verdict.
        for result in self.all:
            has_verdicts = result.kind == RESULT_KIND and "broken" in result.record
            if has_verdicts and result.settings["norm"] == norm and result.settings["eps"] <= limit:
                found.append(result.outcomes["indices"][result.outcomes["verdict"] == "broken"])
        return np.unique(np.concatenate(found))

    def survivors(self, cascade: Result) -> np.ndarray:
        """Return, for each of the cascade's examples, whether it survived every stored attack at that budget."""
        broken = self.broken(cascade.settings["norm"], cascade.settings["eps"])
        return cascade.outcomes["correct"] & ~np.isin(cascade.outcomes["indices"], broken)

    def robust_accuracy(self, cascade: Result) -> Summary:
        """Return the share of the cascade's examples that survived every stored attack, with its interval."""
        return share_of(cascade.outcomes, self.survivors(cascade))

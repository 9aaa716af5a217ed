"""Choosing which of a model's stored results to show.

A run can have several results of one measurement, made with different settings, samples or code. The choice among them
never looks at their accuracy, since that would favour a lucky sample.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.smallest import Smallest
from ecoc_keras.evaluation.catalog import default_measurements, known_measurements, table_columns
from ecoc_keras.measurement.base import Measurement, Summary
from ecoc_keras.measurement.benign import Benign, Redecoded
from ecoc_keras.measurement.protocols import PaperProtocol
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.proofs.base import RESULT_KIND, Certifier
from ecoc_keras.store.results import MODEL_PART, Result

# A strong certifier on fewer examples than this tells less than a weaker certifier on many examples.
_FAIR_SAMPLE = 100
# An adversarial image may exceed its budget by this share, through float32's rounding.
_ROUNDING = 1e-6


def class_of(result: Result) -> type[Measurement]:
    """Return the class that made a result. For a user's class that isn't imported, return its base class."""
    if result.kind == RESULT_KIND:
        return Certifier.known().get(result.settings["method"], Certifier)
    return known_measurements().get(result.kind, Measurement)


def is_outdated(result: Result) -> bool:
    """Return whether a result may not be what today's code would find.

    That is so if an earlier revision of the measurement made it, or if it depends on a user's code but has no hash of
    that code.
    """
    made_by = class_of(result)
    lacks_a_hash = made_by.user_code().keys() - result.facts.user_code.keys() or not result.store.has_model_code(result)
    return result.facts.revision < made_by.revision or bool(lacks_a_hash)


def is_at(result: Result, norm: str, eps: float) -> bool:
    """Return whether a result belongs in the row for this budget. One that has no budget belongs in every row."""
    settings = result.settings
    return "eps" not in settings or (settings["norm"] == norm and math.isclose(settings["eps"], eps))


def preference(result: Result) -> tuple[Any, ...]:
    """Return a sort key that puts up-to-date results first, then the largest sample, and then the lowest seed."""
    return is_outdated(result), -result.examples, result.settings.get("seed", 0)


def mistakes_confidence(result: Result, column: str = "confidence") -> np.ndarray:
    """Return the model's top probability on each adversarial image that turned a right answer into a wrong one."""
    outcomes = result.outcomes
    return outcomes[column][outcomes["clean_correct"] & ~outcomes["correct"]]


def _with_current_model_code(results: list[Result]) -> list[Result]:
    """Leave out the results that were made before the user last edited the model's own layers or decoder.

    That code may not be imported here, so the version that made the newest result counts as the current one.
    """
    current: dict[str, str] = {}
    for result in _hashed_oldest_first(results):
        current |= {name: digest for name, digest in result.facts.user_code.items() if name.startswith(MODEL_PART)}
    return [
        result
        for result in results
        if all(result.facts.user_code.get(name, digest) == digest for name, digest in current.items())
    ]


def _current_measurement_code(results: list[Result]) -> dict[tuple[str, str | None], dict[str, str]]:
    """Return the hash of the current code of each measurement that a user wrote, by `_measurement_id`.

    If a measurement's class isn't imported, the version that made its newest result counts as the current one.
    """
    hashed = _hashed_oldest_first(results)
    return {_measurement_id(result): class_of(result).user_code() or result.key.user_code for result in hashed}


def _hashed_oldest_first(results: list[Result]) -> list[Result]:
    """Return the results that have a hash of a user's code, in the order in which they were written."""
    hashed = [result for result in results if result.facts.user_code]
    return sorted(hashed, key=lambda result: result.path.stat().st_mtime_ns)


def _measurement_id(result: Result) -> tuple[str, str | None]:
    """Identify the class that made a result. All certifiers store the same kind, so their method tells them apart."""
    return result.kind, result.settings.get("method") if result.kind == RESULT_KIND else None


class RunResults:
    """The results that were stored for one model when this object was made, with the rules for choosing among them.

    Attributes:
        subject: The model and its test images.
        protocol: Whether to show the paper's attacks as its supplement describes them, or as the authors released them.
        all: The results, without those that were made by an earlier version of a user's own code.
    """

    def __init__(self, subject: Subject, protocol: PaperProtocol = "supplement") -> None:
        self.subject = subject
        self.protocol = protocol
        stored = subject.store.all()
        # Once a user edits their attack, its earlier result is left out of `all`. The mistakes that it found are real,
        # though, so they still count against the robust accuracy.
        self._including_edited = _with_current_model_code(stored)
        current = _current_measurement_code(stored)
        self.all = [
            result
            for result in self._including_edited
            if result.key.user_code == current.get(_measurement_id(result), {})
        ]
        self._chosen: dict[tuple[str, float], dict[str, Result | None]] = {}

    def at(self, kind: str, norm: str, eps: float) -> list[Result]:
        """Return one measurement's results at a budget.

        Attacks that aim at one class are left out, because they don't look for other mistakes.
        """
        of_this_kind = (result for result in self.all if result.kind == kind and is_at(result, norm, eps))
        return [result for result in of_this_kind if "target_class" not in result.settings]

    def budgets(self) -> list[tuple[str, float]]:
        """Return the norm and eps of every budget that has a result."""
        return sorted({(each.settings["norm"], each.settings["eps"]) for each in self.all if "eps" in each.settings})

    def has_current_decoder(self, result: Result) -> bool:
        """Return whether a result was made with the decoder that the model has now. Calibrating changes it."""
        return result.settings.get("decoder") == self.subject.decoder

    def chosen(self, norm: str, eps: float) -> dict[str, Result | None]:
        """Return the result to show at a budget, by the name of its measurement.

        Every measurement that has a column or that `evaluate` makes by default has an entry, which is None if the
        measurement hasn't been made.
        """
        if (norm, eps) not in self._chosen:
            chosen = {
                Adaptive.name: self.cascade(norm, eps),
                RESULT_KIND: self.certificate(norm, eps),
                Benign.name: max(self.at(Benign.name, norm, eps), key=self.has_current_decoder, default=None),
            }
            kinds = {*table_columns(), *(each.result_kind() for each in default_measurements())}
            for kind in sorted(kinds - chosen.keys()):
                chosen[kind] = self.representative(self.at(kind, norm, eps))
            self._chosen[norm, eps] = chosen
        return self._chosen[norm, eps]

    def representative(self, results: Sequence[Result]) -> Result | None:
        """Choose one of a measurement's results, preferring its default settings and then the largest sample."""

        def rank(result: Result) -> tuple[Any, ...]:
            outdated, minus_examples, seed = preference(result)
            return bool(self.departures(result)), outdated, minus_examples, not self.has_current_decoder(result), seed

        return min((each for each in results if not self._is_of_another_protocol(each)), key=rank, default=None)

    def departures(self, result: Result, protocol: PaperProtocol | None = None) -> dict[str, Any]:
        """Return the settings in which a result differs from its measurement's defaults at the same budget.

        A setting that the stored result doesn't have is given as None.
        """
        defaults = self._default_settings(result, protocol)
        own = {name: result.settings.get(name) for name in class_of(result).model_fields}
        return {name: value for name, value in own.items() if value != defaults.get(name)}

    def _default_settings(self, result: Result, protocol: PaperProtocol | None = None) -> dict[str, Any]:
        """Return the settings that a result's measurement would have by default, for this model and budget."""
        made_by = class_of(result)
        given = {name: value for name, value in result.settings.items() if name in ("norm", "eps")}
        required = [name for name, field in made_by.model_fields.items() if field.is_required()]
        given |= {name: result.settings.get(name, "") for name in required}
        given["protocol"] = protocol or self.protocol
        fields = {name: value for name, value in given.items() if name in made_by.model_fields}
        return made_by(**fields).suited(self.subject).to_json()

    def _is_of_another_protocol(self, result: Result) -> bool:
        """Return whether a result's settings are closer to another protocol's, since it doesn't store its protocol."""
        distances = {protocol: len(self.departures(result, protocol)) for protocol in get_args(PaperProtocol)}
        return distances[self.protocol] > min(distances.values())

    def redecoded(self) -> Result | None:
        """Return the accuracy on clean test images as decoded by the paper's released code, if it is stored."""
        return next((each for each in self.all if each.kind == Redecoded.name and not self.departures(each)), None)

    def is_full_cascade(self, result: Result) -> bool:
        """Return whether a result gives a robust accuracy: it is the adaptive attack, at default strength or more."""
        is_adaptive = result.kind == Adaptive.name and "target_class" not in result.settings
        return is_adaptive and Adaptive.is_full(result.settings, self._default_settings(result))

    def cascade(self, norm: str, eps: float) -> Result | None:
        """Choose the result of the adaptive attack (the cascade) whose images the robust accuracy is counted on."""
        return min(filter(self.is_full_cascade, self.at(Adaptive.name, norm, eps)), key=preference, default=None)

    def certificate(self, norm: str, eps: float) -> Result | None:
        """Choose the result of the strongest certifier that had enough examples, and of those the largest sample."""

        def rank(result: Result) -> tuple[Any, ...]:
            outdated, minus_examples, seed = preference(result)
            method = Certifier.known().get(result.settings["method"], Certifier)
            return outdated, -min(result.examples, _FAIR_SAMPLE), -method.strength, minus_examples, seed

        proofs = [result for result in self.at(RESULT_KIND, norm, eps) if result.facts.evidence == "proofs"]
        return min(proofs, key=rank, default=None)

    def broken(self, norm: str, eps: float) -> np.ndarray:
        """Return the indices of the test images on which any attack, old or new, found a mistake within the budget."""
        return np.flatnonzero(self.nearest_mistakes(norm) <= eps * (1 + _ROUNDING))

    def nearest_mistakes(self, norm: str) -> np.ndarray:
        """Return each test image's distance to the nearest mistake that any attack found, or infinity if none did."""
        distances = np.full(self.subject.test_examples, np.inf)
        for result in self._including_edited:
            if result.facts.evidence == "mistakes":
                outcomes, is_wrong = result.outcomes, ~result.outcomes["correct"]
                np.minimum.at(distances, outcomes["indices"][is_wrong], outcomes[norm][is_wrong])
        # The default certifier attacks the examples that it can't prove, and stores only the verdict.
        for result in self.all:
            if result.kind == RESULT_KIND and "broken" in result.record and result.settings["norm"] == norm:
                is_broken = result.outcomes["verdict"] == "broken"
                np.minimum.at(distances, result.outcomes["indices"][is_broken], result.settings["eps"])
        return distances

    def smallest(self, norm: str) -> Result | None:
        """Choose the search for smallest perturbations on whose images the curve of accuracy is drawn."""
        searches = (each for each in self.at(Smallest.name, norm, 0) if each.settings["norm"] == norm)
        return min(searches, key=preference, default=None)

    def survivors(self, cascade: Result) -> np.ndarray:
        """Return, for each example of this adaptive attack, whether it survived every stored attack at that budget."""
        broken = self.broken(cascade.settings["norm"], cascade.settings["eps"])
        return cascade.outcomes["correct"] & ~np.isin(cascade.outcomes["indices"], broken)

    def robust_accuracy(self, cascade: Result) -> Summary:
        """Return the share of this adaptive attack's examples that survived every stored attack, with an interval."""
        return share_of(cascade.outcomes, self.survivors(cascade))

"""A model's stored results, and which of them stands for each figure. The headline is the worst case."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.base import Attack, Perturbation
from ecoc_keras.measurement.base import Measurement
from ecoc_keras.measurement.benign import Redecoded, Unattacked
from ecoc_keras.measurement.protocols import Conventional, Protocol
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.proofs.base import RESULT_KIND, Certifier
from ecoc_keras.store.results import MODEL_PART, Result

PAPER_COLUMNS = ("pgd", "cw", "bsa", "random", "noise")
# A stronger method on fewer examples than this says less than a weaker one on many.
_FAIR_SAMPLE = 100


def maker_of(result: Result) -> type[Measurement]:
    """Its class; or, for one of a user's that isn't imported, the base class, which knows nothing of it."""
    if result.kind == RESULT_KIND:
        return Certifier.known().get(result.settings["method"], Certifier)
    return Perturbation.known().get(result.kind) or Unattacked.known().get(result.kind) or Measurement


def is_outdated(result: Result) -> bool:
    """Return whether an earlier algorithm made the result, or a user's code of which the result has no record."""
    maker = maker_of(result)
    lacks_a_hash = maker.user_code().keys() - result.facts.user_code.keys() or not result.store.has_model_code(result)
    return result.facts.revision < maker.revision or bool(lacks_a_hash)


def _of_current_code(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """Return the results that are of the model's current code, and those that are of their measurement's too.

    Where a user's code isn't imported, the version that made the newest result counts as the current one.
    """
    hashed = sorted((each for each in results if each.facts.user_code), key=lambda each: each.path.stat().st_mtime_ns)
    newest = {part: digest for each in hashed for part, digest in each.facts.user_code.items()}
    model_code = {part: digest for part, digest in newest.items() if part.startswith(MODEL_PART)}
    results = [r for r in results if all(r.facts.user_code.get(part, d) == d for part, d in model_code.items())]
    current = {_maker_name(each): maker_of(each).user_code() or each.key.user_code for each in hashed}
    return results, [each for each in results if each.key.user_code == current.get(_maker_name(each), {})]


def _maker_name(result: Result) -> tuple[str, str | None]:
    return result.kind, result.settings.get("method") if result.kind == RESULT_KIND else None


def mistakes_confidence(result: Result, column: str = "confidence") -> np.ndarray:
    outcomes = result.outcomes
    return outcomes[column][outcomes["clean_correct"] & ~outcomes["correct"]]


def is_at(result: Result, norm: str, eps: float) -> bool:
    """Whether it is for this budget, or for none."""
    return "eps" not in result.settings or (
        result.settings["norm"] == norm and math.isclose(result.settings["eps"], eps)
    )


def _fits(result: Result, norm: str, eps: float) -> bool:
    return result.settings["norm"] == norm and result.settings["eps"] <= eps * (1 + 1e-6)


def _by_seed(result: Result) -> tuple[int, str]:
    """Break a tie between results without looking at their outcomes, which would favour a lucky sample."""
    return result.settings.get("seed", 0), result.path.name


class Findings:
    def __init__(self, subject: Subject, protocol: Protocol = "supplement") -> None:
        self.subject, self.protocol = subject, protocol
        # An edited attack's old figure is not shown, but the mistakes that it found are real and still count.
        self._with_edited, self.results = _of_current_code(subject.store.all())

    def at(self, kind: str, norm: str, eps: float) -> list[Result]:
        """An attack on one class says little about accuracy, so it stands for no figure. Its mistakes still count."""
        return [r for r in self.results if r.kind == kind and is_at(r, norm, eps) and "target_class" not in r.settings]

    def is_current(self, result: Result) -> bool:
        """Whether it was measured with the decoder that the model has now."""
        return result.settings.get("decoder") == self.subject.decoder

    def budgets(self) -> list[tuple[str, float]]:
        return sorted({(r.settings["norm"], r.settings["eps"]) for r in self.results if "eps" in r.settings})

    def _defaults(self, result: Result, protocol: Protocol | None = None) -> dict[str, Any]:
        maker = maker_of(result)
        given = {name: result.settings[name] for name in ("norm", "eps")} if issubclass(maker, Attack) else {}
        given |= {"protocol": protocol or self.protocol} if issubclass(maker, Conventional) else {}
        return maker(**given).suited(self.subject).to_json()

    def departures(self, result: Result, protocol: Protocol | None = None) -> dict[str, Any]:
        """The settings in which one of our attacks, at its budget, differs from the default. None is one it lacks."""
        defaults = self._defaults(result, protocol)
        own = {name: result.settings.get(name) for name in maker_of(result).model_fields}
        return {name: value for name, value in own.items() if value != defaults.get(name)}

    def _is_of_another_protocol(self, result: Result) -> bool:
        distances = {protocol: len(self.departures(result, protocol)) for protocol in get_args(Protocol)}
        return distances[self.protocol] > min(distances.values())

    def representative(self, results: Sequence[Result]) -> Result | None:
        """Choose by settings alone: the default ones, the current algorithm, the largest sample, the lowest seed."""

        def rank(r: Result) -> tuple[Any, ...]:
            return bool(self.departures(r)), is_outdated(r), -r.examples, not self.is_current(r), *_by_seed(r)

        return min((r for r in results if not self._is_of_another_protocol(r)), key=rank, default=None)

    def redecoded(self) -> Result | None:
        """Benign accuracy by the protocol's decoder, where that isn't the model's own."""
        return next((r for r in self.results if r.kind == Redecoded.name and not self.departures(r)), None)

    def full_cascades(self, budget: dict[str, Any]) -> list[Result]:
        """Only at its default strength or more may the adaptive attack's result be called robust accuracy."""
        results = self.at(Adaptive.name, budget.get("norm", ""), budget.get("eps", 0))
        return [result for result in results if Adaptive.is_full(result.settings, self._defaults(result))]

    def cascade(self, norm: str, eps: float) -> Result | None:
        strong = self.full_cascades({"norm": norm, "eps": eps})
        return min(strong, key=lambda r: (is_outdated(r), -r.examples, *_by_seed(r)), default=None)

    def certificate(self, norm: str, eps: float) -> Result | None:
        """Choose the strongest method that had a fair sample, and then its largest sample and lowest seed."""
        proofs = [result for result in self.at(RESULT_KIND, norm, eps) if result.facts.evidence == "proofs"]

        def rank(r: Result) -> tuple[Any, ...]:
            method = Certifier.known().get(r.settings["method"], Certifier)
            return is_outdated(r), -min(r.examples, _FAIR_SAMPLE), -method.strength, -r.examples, *_by_seed(r)

        return min(proofs, key=rank, default=None)

    def chosen(self, norm: str, eps: float) -> dict[str, Result | None]:
        """The result that stands for each kind of measurement."""
        chosen = {kind: self.representative(self.at(kind, norm, eps)) for kind in (*PAPER_COLUMNS, "confident")}
        benign = max(self.at("benign", norm, eps), key=self.is_current, default=None)
        return chosen | {"adaptive": self.cascade(norm, eps), "certify": self.certificate(norm, eps), "benign": benign}

    def broken(self, norm: str, eps: float) -> np.ndarray:
        """Indices of the test images for which any attack, of any revision, has found a mistake within the budget."""
        outcomes = [result.outcomes for result in self._with_edited if result.facts.evidence == "mistakes"]
        found = [each["indices"][~each["correct"] & (each[norm] <= eps * (1 + 1e-6))] for each in outcomes]
        tried = (
            r.outcomes for r in self.results if r.kind == RESULT_KIND and "broken" in r.record and _fits(r, norm, eps)
        )
        found += [each["indices"][each["verdict"] == "broken"] for each in tried]
        return np.unique(np.concatenate([np.empty(0, int), *found]))

    def robust_accuracy(self, cascade: Result) -> dict[str, Any]:
        """Return the share of the cascade's examples that survived every stored attack, with its interval."""
        return share_of(cascade.outcomes, self.survivors(cascade))

    def survivors(self, cascade: Result) -> np.ndarray:
        """For each of the cascade's examples, whether it survived every stored attack at that budget."""
        broken = self.broken(cascade.settings["norm"], cascade.settings["eps"])
        return cascade.outcomes["correct"] & ~np.isin(cascade.outcomes["indices"], broken)

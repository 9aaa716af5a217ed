"""The certifiers that bound the network's outputs: `interval`, `linear`, `branch`, and `auto`, which tries each.

This file decides which examples get which method. The bounds themselves are computed in `ecoc_keras.bounds`.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.adaptive.attack import Adaptive
from ecoc_keras.attacks.adaptive.cascade import Cascade
from ecoc_keras.bounds.verifier import Verifier
from ecoc_keras.errors import NoRuleError
from ecoc_keras.limits import MAX_NEURONS
from ecoc_keras.measurement.base import Batch, Request, Summary, TableColumn
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.proofs.base import Certifier
from ecoc_keras.settings import Count, Whole
from ecoc_keras.store.results import Arrays

# These constants belong to the method `auto`. `evaluate` gives that method at most this many examples.
_MOST_EVALUATED = 500
_FIRST_ATTACK_STEPS = 20
# At most this share of a batch gets a second, longer attack.
_SHARE_ATTACKED_AGAIN = 0.1
# The safest examples are tried first, so after this many failed proofs in a row the rest are left undecided.
_PATIENCE = 12
_PATIENCE_WITHOUT_ANY_PROOF = 3
# An undecided example has this verdict if linear bounds refuse the model, and otherwise the empty string.
_UNSUITED = "unsuited"
_METHODS = ("interval", "linear", "branch")


class IntervalCertifier(Certifier):
    """Interval bound propagation (Gowal et al., 2018), which follows each value's range through the network."""

    name = "interval"
    strength = 1
    description = "interval bounds: quick, and tight only on a model that was trained on them"
    revision = 3

    @property
    def passes(self) -> int:
        return 5

    def prove(self, batch: Batch) -> Arrays:
        """Return which examples are proved, and for each the number of bits that an attacker might flip."""
        code, labels = batch.classifier.code, batch.labels
        proved, lower, upper = Verifier.of(batch.classifier).prove_by_intervals(batch.images, labels, self.eps or 0)
        doubtful = ~np.where(code.signs[labels] > 0, lower > 0, upper < 0)
        # A softmax decodes its logits together, so the sign of a single one means nothing.
        return {"correct": proved, "doubtful_bits": doubtful.sum(axis=1) * (not code.decoding.joint)}

    def summarise(self, outcomes: Arrays) -> Summary:
        proved_despite_doubtful_bits = outcomes["correct"] & (outcomes["doubtful_bits"] > 0)
        return super().summarise(outcomes) | {"by_error_correction": int(proved_despite_doubtful_bits.sum())}

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        if record["by_error_correction"]:
            return [
                f"{record['by_error_correction']:,} of the {record['proved']:,} proofs rely on error correction: "
                "an attacker might flip a bit, but the true class would still win."
            ]
        loose = "Intervals are loose unless a model is trained on them. Leave out --method to try tighter bounds."
        return [] if record["proved"] else [loose]


class LinearCertifier(Certifier):
    """Linear bounds with optimised slopes (alpha-CROWN), on each example that interval bounds don't prove."""

    name = "linear"
    strength = 2
    description = "linear bounds with optimised slopes (CROWN), where intervals fail"
    revision = 2
    batch_size = 250

    steps: Whole = Field(
        default=30,
        description="The number of steps that optimise the linear bounds. With 0, they are plain CROWN. Default: 30.",
    )
    neurons: Annotated[Count, Field(le=MAX_NEURONS)] | None = Field(
        default=None,
        description="The most neurons to bound tightly in each example. Default: chosen by the network's size.",
    )

    @property
    def passes(self) -> int:
        return 200

    @property
    def most_subproblems(self) -> int:
        """The most subproblems that branch and bound may cut one example into."""
        return 0

    def try_linear_bounds(self, batch: Batch, rows: np.ndarray) -> Iterator[tuple[int, str]]:
        """Try these rows of the batch in turn. Yield each with the method that proved it, or with "" if none did."""
        if not self.eps or not len(rows):
            return
        settings: dict[str, Any] = {"steps": self.steps, "subproblems": self.most_subproblems, "neurons": self.neurons}
        verifier, chosen = Verifier.of(batch.classifier), batch.take(rows)
        methods = verifier.prove_by_linear_bounds(chosen.images, chosen.labels, self.eps, **settings)
        for place, row in enumerate(rows):
            batch.report(f"linear bounds, {len(rows) - place} left")
            yield row, next(methods)

    def prove(self, batch: Batch) -> Arrays:
        """Try interval bounds, and then linear bounds on the unproved examples that the model classifies correctly."""
        proved = IntervalCertifier(eps=self.eps).prove(batch)["correct"]
        left = np.flatnonzero(~proved & batch.classifier.forward(batch.images).correct(batch.labels))
        for row, method in self.try_linear_bounds(batch, left):
            proved[row] = bool(method)
        return {"correct": proved}


class BranchCertifier(LinearCertifier):
    """Linear bounds, and where they fail, branch and bound (beta-CROWN), which cuts a proof into subproblems."""

    name = "branch"
    strength = 3
    description = "branch and bound, where linear bounds fail too"

    subproblems: Whole = Field(
        default=20_000, description="The most parts that branching may cut one example into. Default: 20000."
    )

    @property
    def most_subproblems(self) -> int:
        return self.subproblems


class EscalatingCertifier(BranchCertifier):
    """The default certifier. It tries ever costlier methods, each on the examples that are neither proved nor broken.

    Interval bounds come first. Then a short attack removes the examples that have a mistake, since trying to prove
    those would be wasted. Linear bounds and branching get the rest, the safest first.
    """

    name = "auto"
    strength = 4
    description = "intervals, an attack, linear bounds, and branch and bound, in turn"
    evaluation_order = 20
    norms = ("linf",)
    table_column = TableColumn("certified", "Certified", 20, "proved to survive any attack at this budget")

    @classmethod
    def evaluation_requests(
        cls, subject: Subject, options: dict[str, Any], examples: int | None, seed: int
    ) -> list[Request]:
        """Ask for interval bounds on the whole test set, and for this method on a sample unless a larger is stored."""
        count = min(examples or _MOST_EVALUATED, _MOST_EVALUATED)
        intervals = Request(IntervalCertifier(eps=options["eps"]))
        [request] = super().evaluation_requests(subject, options, count, seed)
        key = request.measurement.key(request.measurement.selection(subject, count, seed))
        has_larger_sample = any(key.starts(result.key) for result in subject.store.all(cls.result_kind()))
        return [intervals] if has_larger_sample else [intervals, request]

    def prove(self, batch: Batch) -> Arrays:
        """Also return each example's `verdict`: the method that proved it, "broken", or else "" or "unsuited"."""
        intervals = IntervalCertifier(eps=self.eps).prove(batch)
        by_intervals = intervals["correct"]
        verdicts = np.where(by_intervals, "interval", "").astype("U8")
        left = np.flatnonzero(~by_intervals)
        if len(left):
            most_attacked_again = math.ceil(_SHARE_ATTACKED_AGAIN * len(verdicts))
            verdicts[left] = self._attack_and_prove(batch.take(left), most_attacked_again, bool(by_intervals.any()))
        return {
            "correct": np.isin(verdicts, _METHODS),
            "doubtful_bits": intervals["doubtful_bits"] * by_intervals,
            "verdict": verdicts,
        }

    def _attack_and_prove(self, batch: Batch, most_attacked_again: int, has_proofs: bool) -> np.ndarray:
        """Attack examples that interval bounds didn't prove, and try linear bounds on those that survive.

        Return each one's verdict: the method that proved it, "broken", or else "" ("unsuited" if the model is refused).

        Args:
            most_attacked_again: At most this many examples get a second, longer attack.
            has_proofs: Whether interval bounds proved any other example, which makes further proofs likelier.
        """
        attack = Adaptive(eps=self.eps)
        cascade = Cascade(batch, attack.region(batch), attack.full_effort)
        cascade.untargeted_stage(_FIRST_ATTACK_STEPS)
        # An attack is cheaper than a proof that fails, so if few examples are left, the longer attack comes first.
        few_are_left = len(cascade.survivors) <= most_attacked_again
        if few_are_left:
            cascade.medium_search()

        verdicts = np.full(len(batch.labels), "", "U8")
        rows = cascade.survivors
        safest_first = rows[np.argsort(cascade.closest.merit[rows], kind="stable")]
        failures_in_a_row = 0
        try:
            for row, method in self.try_linear_bounds(batch, safest_first):
                verdicts[row] = method
                has_proofs = has_proofs or bool(method)
                failures_in_a_row = 0 if method else failures_in_a_row + 1
                if failures_in_a_row == (_PATIENCE if has_proofs else _PATIENCE_WITHOUT_ANY_PROOF):
                    break
        except NoRuleError:
            verdicts[rows] = _UNSUITED

        if not few_are_left:
            undecided = [row for row in cascade.survivors_by_closeness() if verdicts[row] not in _METHODS]
            if undecided:
                with cascade.only(np.sort(undecided[:most_attacked_again])):
                    cascade.medium_search()
        return np.where(cascade.broken_by != "", "broken", verdicts)

    def summarise(self, outcomes: Arrays) -> Summary:
        counts = Counter(outcomes["verdict"].tolist())
        return IntervalCertifier().summarise(outcomes) | {
            "proved_by": {method: counts[method] for method in _METHODS},
            "broken": counts["broken"],
            "undecided": counts[""] + counts[_UNSUITED],
            "only_intervals": bool(counts[_UNSUITED]),
        }

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        methods = ", ".join(f"{method} {count:,}" for method, count in record["proved_by"].items())
        lines = [
            f"Proved {record['proved']:,} ({methods}), broken {record['broken']:,}, undecided {record['undecided']:,}."
        ]
        if record["only_intervals"]:
            lines.append("Linear bounds can't handle this model. `--method linear` says why.")
        if record["undecided"] > record["proved"]:
            lines.append("Bounds are tighter on a model that was trained on them: see `train --recipe certified`.")
        return lines
